"""The built-in workloads, written exactly as a user's are."""
