"""A wide net: hundreds of ops, crossed with dtypes, shapes, layouts and backward."""
