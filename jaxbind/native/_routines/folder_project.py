"""The part of a folder of sources that one routine reaches."""

import functools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..._base.errors import Refusal
from .._building import cache, toolchain, undefined
from .._building.build import Build, build, linker_flags
from .._building.folders.index import Index, macro_names
from .._building.folders.objects import Failure, Object, Objects, defined_twice
from .._building.folders.parts import Parts
from .._building.folders.reach import Reach
from .._building.sources import Sources, Unit, for_routines
from .._external.library import Library
from .declaration import Declaration
from .project import Project, complete, digest_of, link_flags, wrap_flags
from .reading.declarations import declarations

_libraries: dict[str, list[Library]] = {}  # by the path of a folder's base
# Several of the files may have a main program. `Reach` refuses all other repeated definitions.
_SEVERAL_MAINS = tuple(linker_flags("--allow-multiple-definition"))


def project_for(
    name: str, source: Any, language: str | None, flags: Sequence[str], libraries: Sequence[str]
) -> Project:
    """Takes the arguments of `routine`, with absolute paths."""
    flags = for_routines(flags)
    if isinstance(source, Path) and source.is_dir():
        return FolderProject(source, name, language, Sources.of([], language, flags, libraries))
    may_be_fortran = isinstance(source, str) and language in (None, "fortran")
    if may_be_fortran and re.match(r"\s*(interface\b|use[\s,:])", source, re.I):
        source, language = f"module jaxbind_declarations\n{source}\nend module\n", "fortran"
    return Project(Sources.of(source, language, flags, libraries))


class FolderProject(Project):
    """Builds what `name` reaches in `folder`. `given` has the user's flags and libraries.

    The folder's routines share one base library, which has the guard and the user's libraries.
    Their own code is in further libraries: see _building/folders/parts.py.
    """

    is_partial = True

    def __init__(self, folder: Path, name: str, language: str | None, given: Sources) -> None:
        if sys.platform != "linux":
            raise Refusal("a folder as the source needs Linux. Give a list of its files.")
        self._folder, self._language, self._given = os.path.realpath(folder), language, given
        index = Index(self._folder, language, given.flags)
        compiled = Objects(index)
        root, self._declarations = _find(name, index, compiled)
        base = self._build_base(index)
        self.base, self.sources = base.path, given
        provided = self._load_part(base.path, list(base.inputs), self.base)
        self._reach = Reach(index, compiled, root, lambda name: bool(provided._address_of(name)))
        units = [each.unit for each in self._reach.objects.values()]
        threading = {flag for unit in units for flag in unit.flags} & {"-fopenmp", "-pthread"}
        self.sources = Sources(
            (*units, *given.units), (*given.flags, *sorted(threading)), given.libraries
        )
        self.source_digest = digest_of(self.sources)

        flags = (*link_flags(self.sources.flags), *wrap_flags(), *_SEVERAL_MAINS)
        flags += (*linker_flags("--default-symver", "--no-as-needed"),)
        common = Sources((), flags, (self.base, *given.libraries))
        parts = Parts(self._reach, root, common, self.base, index.version)
        self._missing = parts.missing
        self.build = parts.builds[-1]._replace(modules=dict(self._reach.objects[root].modules))
        self.parts = [each.path for each in parts.builds]
        self.libraries = _libraries.setdefault(self.base, [])
        for each in (base, *parts.builds):
            self.library = self._load_part(each.path, list(each.inputs), self.base)
            if all(each.path != library._path for library in self.libraries):
                self.libraries.append(self.library)

    def _build_base(self, index: Index) -> Build:
        """It must not depend on which routine is bound."""
        marker = Unit.of_text(f'const char jaxbind_folder[] = "{cache.digest(self._folder)}";', "c")
        units, flags, libraries = self._given
        # The guard calls the runtime library of each language, so that must be linked.
        languages = filter(toolchain.has_compiler, sorted(set(index.languages.values())))
        sources = complete(Sources((marker, *units), link_flags(flags), libraries))
        return build(sources, compiled=[Unit("", each) for each in languages])

    def declarations(self, name: str) -> list[Declaration]:
        return self._declarations

    def _require_defined(self, units: Sequence[Unit]) -> None:
        objects = self._reach.objects.values()
        flags = (*link_flags(self.sources.flags), *_SEVERAL_MAINS)
        inputs = (*(each.path for each in objects), self.base, *self.sources.libraries)
        sources, compiled = Sources(tuple(units), flags, inputs), [each.unit for each in objects]
        callers = undefined.reached(sources, self._missing, self.build.modules, compiled)
        for symbol, caller in callers.items():
            if failure := self._reach.obstacles.get(symbol) or self._reach.suspects.get(symbol):
                error = failure()
                error.add_note(f"The routine needs `{symbol}`, since {caller} refers to it.")
                raise error
        undefined.refuse(callers)

    def require_unchanged(self) -> None:
        compiled = Objects(Index(self._folder, self._language, self._given.flags))
        if all(map(os.path.isfile, self._reach.objects)):
            compiled.compile(self._reach.objects)
            if all(compiled[path] == each for path, each in self._reach.objects.items()):
                return
        raise Refusal("its source has changed since it was loaded")

    def standalone(self, units: Sequence[Unit], projects: Sequence[Project]) -> bytes:
        objects: dict[str, Object] = {}
        missing, modules, flags = set[str](), dict[str, bytes](), self._given.flags
        for each in projects:
            assert isinstance(each, FolderProject)
            each.require_unchanged()
            objects |= each._reach.objects
            missing |= each._missing
            modules |= each.build.modules
            flags = max(flags, each.sources.flags, key=len)
        own = (*self._given.units, *undefined.stubs(missing), *units)
        libraries = (*(each.path for each in objects.values()), *self._given.libraries)
        sources = complete(Sources(own, (*link_flags(flags), *_SEVERAL_MAINS), libraries))
        built = build(sources, modules, [each.unit for each in objects.values()])
        return Path(built.path).read_bytes()


def _find(name: str, index: Index, compiled: Objects) -> tuple[str, list[Declaration]]:
    """The file that defines the routine, and its declarations there."""
    scope, _, bare = name.rpartition("::")
    names = [bare, bare.lower(), *macro_names(bare)]
    groups = index.candidates([f"module {scope.lower()}"])
    groups = groups or index.candidates(names, with_headers=True)
    first_failure: Failure | None = None
    for files in groups:
        compiled.compile(files)
        found, broken = dict[str, list[Declaration]](), list[str]()
        for path in files:
            if not isinstance(each := compiled[path], Object):
                first_failure = first_failure or each
                broken += [path] * index.surely_defines(path, names)
                continue
            try:
                found |= {path: own} if (own := _defined_in(each, name)) else {}
            except Refusal as refusal:  # such as for a static function, whose name another may have
                first_failure = first_failure or functools.partial(Refusal, str(refusal))
                if each.defines(bare):
                    raise
        found = {path: found[path] for path in compiled.without_programs(list(found))}
        if len(files := [*found, *broken]) > 1:
            is_scoped = any(each[0].module or "::" in each[0].name for each in found.values())
            remedy = f'Name its module or namespace, as in "its_module::{bare}". Or: ' * is_scoped
            raise defined_twice(f"the routine {name!r}", files, remedy)
        if found:
            return found.popitem()
        if broken and not isinstance(failure := compiled[broken[0]], Object):
            raise failure()
    if first_failure:
        raise first_failure()
    raise Refusal(
        f"no file in {index.folder} defines it. Check the name, and that a module's procedure is "
        "public. If a macro makes the name, give a list of files as the source."
    )


def _defined_in(found: Object, name: str) -> list[Declaration]:
    version = (found.unit, found.path, found.version)
    own = declarations([found.unit], found.modules, name, version, found.own_modules)
    return [e for e in own if e.is_fortran or e.local_in or e.refusal or found.defines(e.symbol)]
