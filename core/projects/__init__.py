"""A team's repository: what its files say that it needs and runs, and its git refs."""
