"""Probes, and the rounds in which they take turns. Knows no database."""
