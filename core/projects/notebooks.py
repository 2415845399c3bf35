"""Reads the code of a Jupyter notebook."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AliasPath, BaseModel, BeforeValidator, Field, ValidationError

from torchtrend.errors import UsageError
from torchtrend.projects import magics
from torchtrend.projects.text_files import read_text

SUFFIX = ".ipynb"
_USES_IPYTHON = re.compile(r"\b(import|from) (IPython|matplotlib_inline)\b|\bget_ipython\(")


class _Cell(BaseModel):
    cell_type: Literal["code", "markdown", "raw"]
    source: Annotated[list[str], BeforeValidator(lambda s: [s] if isinstance(s, str) else s)]


class _Notebook(BaseModel):
    cells: list[_Cell]
    kernel: str | None = Field(
        None, validation_alias=AliasPath("metadata", "kernelspec", "language")
    )
    language: str | None = Field(
        None, validation_alias=AliasPath("metadata", "language_info", "name")
    )


def read_cells(file: Path) -> dict[int, str]:
    """Return each code cell as plain Python, by its number. Cells of text count too."""
    notebook = _parse(file)
    language = notebook.kernel or notebook.language or "python"
    if "python" not in language.lower():
        raise UsageError(f"{file} is a notebook in {language}. Only Python notebooks can be run.")
    cells = {
        number: magics.to_python(source)
        for number, cell in enumerate(notebook.cells, 1)
        if cell.cell_type == "code" and (source := "".join(cell.source)).strip()
    }
    if not cells:
        raise UsageError(f"{file} has no cell with code.")
    return cells


def needs_ipython(cells: Iterable[str]) -> bool:
    return any(map(_USES_IPYTHON.search, cells))


def _parse(file: Path) -> _Notebook:
    try:
        document = json.loads(read_text(file))
        if not isinstance(document, dict):
            raise UsageError(f"{file} is no notebook: it holds no JSON object.")
        if "worksheets" in document:
            raise UsageError(f"{file} has a format from before 2015. Save it again in Jupyter.")
        return _Notebook.model_validate(document)
    except json.JSONDecodeError as error:
        raise UsageError(f"{file} is no notebook, since it is not valid JSON: {error}.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        match problem["loc"]:
            case ("cells", int(index), *keys):
                place = " ".join([f"cell {index + 1}", *map(str, keys[:1])])
            case keys:
                place = ".".join(map(str, keys))
        reason = "It should be an object" if problem["type"] == "model_type" else problem["msg"]
        raise UsageError(f"{file} is no valid notebook: {place}: {reason}.") from None
