"""The pages. Each module's `page` takes a visit, and returns the panels to show."""
