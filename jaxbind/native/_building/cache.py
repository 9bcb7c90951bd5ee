"""The folder of builds, which several processes can share. Nothing in it is ever changed."""

import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def folder() -> Path:
    path = os.environ.get("JAXBIND_CACHE_DIR")
    try:
        path = path or os.path.join(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxbind"
        )
        os.makedirs(path, 0o700, exist_ok=True)
    except (OSError, RuntimeError) as error:  # RuntimeError: there is no home
        raise _unwritable(error) from None
    return Path(path).resolve()


def _unwritable(error: Exception) -> OSError:
    return OSError(
        f"jaxbind cannot write to its cache of builds: {error}. Set the environment variable "
        "JAXBIND_CACHE_DIR to a folder that you can write to."
    )


def scratch() -> tempfile.TemporaryDirectory[str]:
    parent = folder()
    try:
        return tempfile.TemporaryDirectory(dir=parent, prefix="build-")
    except OSError as error:
        raise _unwritable(error) from None


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def stored(content: bytes, suffix: str, key: str = "") -> str:
    """Stores `content` in the cache, and returns its path.

    An existing file is never rewritten, since a process may have loaded it.
    """
    path = folder() / (digest(key, hashlib.sha256(content).digest()) + suffix)
    if not path.exists():
        _write(path, content)
    return str(path)


def _write(path: Path, content: bytes) -> None:
    with scratch() as temporary:
        draft = Path(temporary, path.name)
        draft.write_bytes(content)
        draft.replace(path)  # atomic: a racing process sees all of a file, or none


def recall(key: str) -> Any:
    try:
        return pickle.loads((folder() / f"{key}.record").read_bytes())
    except FileNotFoundError:
        return None


def remember(key: str, value: object) -> None:
    _write(folder() / f"{key}.record", pickle.dumps(value))


def remembered(key: str, make: Callable[[], T]) -> T:
    if (value := recall(key)) is None:
        remember(key, value := make())
    return value


def code_version(package: Path) -> str:
    """A hash of the code in a folder. As part of a key, it invalidates older releases' records."""
    files = (file for file in sorted(package.rglob("*")) if file.suffix in (".py", ".c", ".h"))
    return digest([file.read_bytes() for file in files])
