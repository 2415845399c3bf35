"""What the service does, and the REST routes over it."""
