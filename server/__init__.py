"""The service: its REST API, what that does, background tasks and mail."""
