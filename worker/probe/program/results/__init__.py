"""What runs inside a program to check its results. The worker's `result_runs` explains the runs."""

FINISHED = "finished"  # the file that tells the followers that the tapes are whole
