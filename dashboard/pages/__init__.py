"""A page is a function from a visit to its panels."""
