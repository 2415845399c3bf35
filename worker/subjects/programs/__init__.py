"""A team's own commands and tests, each run in a sandbox of its own."""
