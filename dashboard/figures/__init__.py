"""Data in, Plotly figures out: as plain dicts, which are much quicker to make than objects."""
