"""The work behind the routes and behind the buttons of the dashboard."""
