"""Reads each file's flags from the `compile_commands.json` that CMake, Meson or Bear writes."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from ..sources import absolute_flags, for_routines

_NAME = "compile_commands.json"
# These name the files that the project's own build writes, or turn warnings into errors.
_DROPPED = re.compile(r"-c|-M[DMP]*|-M[FTQ].+|-o.+|-Werror.*|-pedantic-errors|--")
_DROPPED_WITH_VALUE = ("-o", "-MF", "-MT", "-MQ")


def flags_by_file(folder: str) -> dict[str, tuple[str, ...]]:
    """Empty if neither the folder nor its `build/` has such a file."""
    paths = [Path(folder, _NAME), Path(folder, "build", _NAME)]
    if (path := next(filter(Path.is_file, paths), None)) is None:
        return {}
    try:
        entries = json.loads(path.read_bytes())
        # Of several commands for one file, the first counts.
        return dict(_entry(each, path.parent) for each in reversed(entries))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"jaxbind cannot read {path}: {error!r}. Mend it, or remove it.") from None


def _entry(entry: dict[str, str], parent: Path) -> tuple[str, tuple[str, ...]]:
    directory = os.path.join(parent, entry["directory"])
    file = os.path.realpath(os.path.join(directory, entry["file"]))
    words = list(entry.get("arguments") or shlex.split(entry["command"]))
    return file, tuple(
        for_routines(absolute_flags(list(_flags(words, directory, file)), directory))
    )


def _flags(words: list[str], directory: str, file: str) -> Iterator[str]:
    has_started = False  # the compiler, and perhaps a launcher, come before the first flag
    for before, word in zip(["", *words], words):
        has_started |= word.startswith("-")
        is_output = word in _DROPPED_WITH_VALUE or before in _DROPPED_WITH_VALUE
        is_source = word[:1] != "-" and os.path.realpath(os.path.join(directory, word)) == file
        if has_started and not (is_output or is_source or _DROPPED.fullmatch(word)):
            yield word
