"""The folder that says which packages a project has. For `repository/examples` it lies above."""

from pathlib import Path

from torchtrend.projects import conda
from torchtrend.projects.locks import ALWAYS_READ

ENVIRONMENT_FOLDERS = (".venv", "venv")
_SIGNS = (*ENVIRONMENT_FOLDERS, *ALWAYS_READ, *conda.FILES, "requirements.txt")


def packages_home(folder: Path) -> Path:
    """Return the nearest folder of its git repository with an environment or a list of packages."""
    chain = [folder, *folder.parents]
    depth = next((n for n, each in enumerate(chain) if (each / ".git").exists()), 0)
    homes = (each for each in chain[: depth + 1] if any((each / sign).exists() for sign in _SIGNS))
    return next(homes, folder)
