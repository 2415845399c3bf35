"""The name under which a notebook's cell is compiled, such as "demo.ipynb:cell 3"."""

CELL = ":cell "


def file_of(name: str) -> str:
    """Return the notebook of a cell, and any other name as it is."""
    return name.partition(CELL)[0]
