"""Which cases there are, found without torch."""

from torchtrend.runs.catalog.listing import Catalog, list_catalog
from torchtrend.runs.catalog.programs import reproducers
from torchtrend.runs.catalog.selection import covers, select, split_selectors

__all__ = ["Catalog", "covers", "list_catalog", "reproducers", "select", "split_selectors"]
