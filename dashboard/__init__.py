"""Dash pages and Plotly figures."""
