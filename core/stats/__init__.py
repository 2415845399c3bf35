"""From timed samples to verdicts. Pure functions: no database, clock or process."""
