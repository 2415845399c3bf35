"""Why a case changed, and what else is worth knowing about it. Pure functions."""
