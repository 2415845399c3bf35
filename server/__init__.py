"""The server: its REST API, the services behind it, background tasks and mail."""
