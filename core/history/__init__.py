"""Many runs as one history: what pages and routes read across them."""
