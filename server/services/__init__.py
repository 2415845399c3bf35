"""What a route or a dashboard button does."""
