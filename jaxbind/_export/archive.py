"""The ZIP file that holds a bundle."""

import hashlib
import json
import os
import secrets
import zipfile
from pathlib import Path
from typing import Any


class Archive:
    def __init__(self) -> None:
        self._entries: dict[str, bytes] = {}

    def add(self, folder: str, content: bytes, suffix: str) -> str:
        """Returns the entry's name. Equal contents share an entry."""
        name = f"{folder}/{hashlib.sha256(content).hexdigest()[:32]}{suffix}"
        self._entries[name] = content
        return name

    def write(self, path: str, manifest: dict[str, Any]) -> None:
        """Replaces the file atomically, so that no reader sees half of it, even after a crash."""
        text = json.dumps(manifest, ensure_ascii=False).encode(errors="replace")
        destination = Path(os.path.realpath(path))
        if destination.exists() and not destination.is_file():
            raise OSError(f"Cannot write a bundle to {path!r}, which is not a file. Name a file.")
        if not destination.parent.is_dir():
            raise FileNotFoundError(f"Cannot write a bundle to {path!r}. Create its folder first.")
        # `tempfile` makes files that only their owner can read, and a bundle should follow the
        # umask.
        partial = destination.with_name(f".jaxbind-{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    for name, content in {"manifest.json": text, **self._entries}.items():
                        # A ZipInfo has a fixed date, so that equal programs give equal files.
                        archive.writestr(zipfile.ZipInfo(name), content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)
