"""Timing inside an environment: standard library and torch only, Python 3.8 and later."""
