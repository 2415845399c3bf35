"""Workloads, which are timed in probes that are forked from one import of torch."""
