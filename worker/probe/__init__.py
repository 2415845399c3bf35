"""The code that runs inside a measured environment, on Python 3.8 or later.

It needs only torch and the standard library. For a workload, `main` forks a probe that answers
the worker's `commands`. For a user's command or tests, `program` hooks into their own process.
"""
