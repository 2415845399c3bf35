"""A run in the forms that leave the product: CSV, JSON, Markdown and reproducers."""
