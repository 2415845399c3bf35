"""The environment variables by which the worker sets up both probes and programs."""

PROJECT_VARIABLE = "TORCHTREND_PROJECT"  # the top folder of the user's project
REMEDY_VARIABLE = "TORCHTREND_REMEDY"  # the remedy to apply, as JSON
