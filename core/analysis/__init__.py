"""Samples in; verdicts, summaries and findings out. Pure functions."""
