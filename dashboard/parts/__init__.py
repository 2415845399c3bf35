"""What pages are made of. Names go in as children or attributes, and so stay text."""
