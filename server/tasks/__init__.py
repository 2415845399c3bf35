"""The server's background tasks."""
