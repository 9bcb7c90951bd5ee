"""Optional dependencies, which are imported on use."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of jaxbind needs {module}, from its extra {extra!r}. In a clone of "
            f'jaxbind, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
