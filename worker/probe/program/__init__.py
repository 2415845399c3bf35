"""What runs inside a user's own program: each of its Python processes loads this as it starts."""
