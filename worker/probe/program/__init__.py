"""The code that runs inside a user's own program. Each of its Python processes runs `startup`."""
