"""List and select cases without importing torch.

The names below are imported on first use. The subprocess that reads users' files lives in this
package too, and would otherwise spend most of its time importing what it does not need.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchtrend.catalog.listing import Catalog, list_catalog
    from torchtrend.catalog.patterns import covers
    from torchtrend.catalog.selection import select, split_selectors
    from torchtrend.catalog.standalone import reproducers

__all__ = ["Catalog", "covers", "list_catalog", "reproducers", "select", "split_selectors"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(name)
    parts = ("listing", "patterns", "selection", "standalone")
    modules = (import_module(f"{__name__}.{part}") for part in parts)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
