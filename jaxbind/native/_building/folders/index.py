"""Which files of a folder may define a name, and how each of them is compiled."""

import collections
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..._external.library import file_version
from .. import cache
from ..sources import Unit
from ..toolchain import FIXED_FORM, HEADERS, language_of
from . import compile_commands
from .scan import Scan, scan

MAX_FILES = 200_000
_SKIPPED_FOLDERS = ("CMakeFiles", "meson-private", "__pycache__", "site-packages", "node_modules")


class Index:
    """The source files below `folder`, each with its scan.

    Attributes:
        folder: Its real path.
        languages: The language of each source file and header.
        version: Changes when any of them does.
    """

    def __init__(self, folder: str, language: str | None, flags: Sequence[str]) -> None:
        self.folder, self._flags = folder, tuple(flags)
        self._own_flags = compile_commands.flags_by_file(folder)
        self._by_base_name = collections.defaultdict(list)
        self.languages: dict[str, str] = {}
        for path in _files_below(folder):
            self._by_base_name[os.path.basename(path)].append(path)
            if found := language_of(os.path.splitext(path)[1]):
                is_either = {found, language} == {"c", "c++"}
                self.languages[path] = language or found if is_either else found
        self.languages = {path: each for path, each in self.languages.items() if each != "cuda"}
        if "c++" in self.languages.values():
            self.languages |= {path: "c++" for path in self.languages if path.endswith(".h")}

        key = cache.digest("scans", folder, cache.code_version(Path(__file__).parent))
        self._remembered = cache.recall(key) or {}
        self._scans: dict[tuple[str, bool, bool], tuple[object, Scan]] = {}
        self._resolved: dict[tuple[str, str], str | None] = {}
        self._included = {path: self._includes_of(path) for path in self.languages}
        if any(self._remembered.get(each) is not found for each, found in self._scans.items()):
            cache.remember(key, self._scans)
        self.version = cache.digest([(each, found[0]) for each, found in self._scans.items()])
        self._fragments = {each for files in self._included.values() for each in files}
        # For each name, the files that may define it, and whether they do so by an include.
        self._files_by_name = collections.defaultdict[str, dict[str, bool]](dict)
        for path in self.languages:
            self._enter(path)

    def candidates(
        self, names: Iterable[str], with_headers: bool = False, with_programs: bool = True
    ) -> list[list[str]]:
        """The files that may define one of the names, in groups of which the first counts most.

        A file counts less if it has a main program, is left out of the project's own
        build, or has the definition only from another file that it includes.
        """
        ranks = collections.defaultdict(set)
        for name in names:
            for path, is_included in self._files_by_name.get(name, {}).items():
                is_header = os.path.splitext(path)[1].lower() in HEADERS
                has_main = any(each.has_main for each in self.scans(path))
                if (with_headers or not is_header) and (with_programs or not has_main):
                    is_unlisted = (
                        bool(self._own_flags) and os.path.realpath(path) not in self._own_flags
                    )
                    ranks[has_main, is_unlisted and not is_header, is_included].add(path)
        return [sorted(ranks[rank]) for rank in sorted(ranks)]

    def surely_defines(self, path: str, names: Iterable[str]) -> bool:
        """A file that others include need not compile alone, so nothing is sure about it."""
        return path not in self._fragments and not self.scans(path)[0].defines.isdisjoint(names)

    def scans(self, path: str) -> list[Scan]:
        """Those of the file, and of all that it includes from the folder."""
        return [self._scan(each, path) for each in (path, *self._included[path])]

    def unit(self, path: str) -> Unit:
        language = self.languages[path]
        if (own := self._own_flags.get(os.path.realpath(path))) is not None:
            return Unit(path, language, (*own, *self._flags))
        flags = []
        for each in (path, *self._included[path]):
            for name, is_angled in self._scan(each, path).includes:
                found = self._resolve(os.path.dirname(each), name)
                if found and found.endswith(os.sep + name):
                    folder = found.removesuffix(os.sep + name)
                    # A header in angle brackets, such as a portable math.h, must not hide the
                    # system's. One below `include` is the project's, and hides an installed one.
                    is_own = language == "fortran" or os.path.basename(folder) == "include"
                    flags.append(
                        ("-I" if is_own else "-idirafter" if is_angled else "-iquote", folder)
                    )
        found_flags = [option + folder for option, folder in dict.fromkeys(flags)]
        return Unit(path, language, (*self._flags, *found_flags))

    def _enter(self, path: str) -> None:
        scans = self.scans(path)
        for each in reversed(scans):
            for name in (*each.defines, *each.may_define):
                self._files_by_name[name][path] = each is not scans[0]
        for macro, name in (pair for each in scans for pair in each.renamings):
            if macro in scans[0].defines or macro in scans[0].may_define:
                self._files_by_name[name][path] = False
        for name in scans[0].used_at_load if self.languages[path] != "fortran" else ():
            self._files_by_name[f"load {name}"][path] = False
        initialised = {name for each in scans for name in each.initialised}
        has_block_data = any(each.has_block_data for each in scans)
        for block, variables in (pair for each in scans for pair in each.commons.items()):
            if has_block_data or variables & initialised:
                self._files_by_name[f"common {block}"][path] = False

    def _scan(self, path: str, includer: str) -> Scan:
        is_fortran = self.languages[includer] == "fortran"
        is_fixed = os.path.splitext(includer)[1].lower() in FIXED_FORM
        is_fixed = "-ffixed-form" in self._flags or (is_fixed and "-ffree-form" not in self._flags)
        if (key := (path, is_fortran, is_fortran and is_fixed)) not in self._scans:
            version, known = file_version(path), self._remembered.get(key)
            if not known or known[0] != version:
                content = Path(path).read_bytes() if os.access(path, os.R_OK) else b""
                known = (version, scan(content, *key[1:]))
            self._scans[key] = known
        return self._scans[key][1]

    def _includes_of(self, path: str) -> list[str]:
        files = [path]
        for each in files:
            for name, _ in self._scan(each, path).includes:
                if (found := self._resolve(os.path.dirname(each), name)) and found not in files:
                    files.append(found)
        return files[1:]

    def _resolve(self, beside: str, name: str) -> str | None:
        """The file that an include means: the one beside it, or else the only nearest one."""
        if (beside, name) not in self._resolved:
            local = os.path.normpath(os.path.join(beside, name))
            files = self._by_base_name.get(os.path.basename(name), [])
            files = [path for path in files if path.endswith(os.sep + name)]
            shared = [len(os.path.commonpath([beside, path])) for path in files]
            nearest = [path for path, length in zip(files, shared) if length == max(shared)]
            found = nearest[0] if len(nearest) == 1 else None
            self._resolved[beside, name] = local if os.path.isfile(local) else found
        return self._resolved[beside, name]


def macro_names(symbol: str) -> list[str]:
    """The entries for a function whose name a macro makes, by adding a prefix or a suffix."""
    stems = [symbol[: found.start()] for found in re.finditer("_|$", symbol)]
    return [f"macro {stem[i:]}" for stem in stems for i in range(len(stem))]


def _files_below(folder: str) -> list[str]:
    files: list[str] = []
    own_cache = str(cache.folder())
    for parent, folders, names in os.walk(folder):
        kept = (each for each in folders if each[0] != "." and each not in _SKIPPED_FOLDERS)
        folders[:] = sorted(each for each in kept if os.path.join(parent, each) != own_cache)
        files += [os.path.join(parent, name) for name in sorted(names) if name[0] != "."]
        if len(files) > MAX_FILES:
            raise ValueError(
                f"{folder} has over {MAX_FILES:,} files. Give the folder of the sources."
            )
    return files
