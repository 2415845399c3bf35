"""Hundreds of ops, each in several dtypes, shapes and layouts, forward and backward."""
