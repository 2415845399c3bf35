"""A run as files for users: CSV, JSON, Markdown, HTML and reproducers."""
