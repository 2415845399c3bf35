"""The way of one run: plan, queue, progress, finish and report."""
