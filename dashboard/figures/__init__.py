"""Functions from data to Plotly figures, as plain dicts, which are much quicker to make."""
