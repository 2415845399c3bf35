"""The environment variables by which the worker sets up both probes and programs."""

PROJECT_VARIABLE = "TORCHTREND_PROJECT"  # the top folder of the user's project
GENERATED_VARIABLE = "TORCHTREND_GENERATED"  # a folder with the modules that building it made
REMEDY_VARIABLE = "TORCHTREND_REMEDY"  # the lines of the remedy to apply
