"""Which cases there are, found without torch."""

from torchtrend.catalog.listing import Catalog, list_catalog
from torchtrend.catalog.patterns import covers
from torchtrend.catalog.selection import select, split_selectors
from torchtrend.catalog.standalone import reproducers

__all__ = ["Catalog", "covers", "list_catalog", "reproducers", "select", "split_selectors"]
