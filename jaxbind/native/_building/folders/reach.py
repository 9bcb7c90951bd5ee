"""Follows undefined symbols from one file of a folder to all the files that it needs."""

import functools
import re
from collections.abc import Callable, Sequence

from .index import Index, macro_names
from .objects import Failure, Object, Objects, defined_twice

_MAIN = ("main", "MAIN__", "_QQmain", "_QQEnvironmentDefaults")


class Reach:
    """The files that `root` needs. `is_provided` tells whether a library has a symbol.

    Whole files are followed, so some of what they need may never be called. A symbol that cannot
    be had is therefore only noted here, and `undefined.py` tells whether it matters.

    Attributes:
        objects: By source file. Each Fortran module comes before the files that use it.
        needs: For each file, the files that it needs.
        initialisers: The files that are needed only for the code that runs when they are loaded.
        commons: The size of each COMMON block that no file initialises.
        obstacles: The symbols that are defined twice, or in a file that does not compile.
        suspects: Symbols that nothing defines, unless a file that does not compile does.
    """

    def __init__(
        self, index: Index, compiled: Objects, root: str, is_provided: Callable[[str], bool]
    ) -> None:
        self._is_provided = is_provided
        self._index, self._compiled = index, compiled
        self.needs: dict[str, set[str]] = {}
        self.obstacles: dict[str, Failure] = {}
        self.suspects: dict[str, Failure] = {}
        self._homes: dict[str, str | None] = {}
        self.initialisers: set[str] = set()
        waiting = [root]
        while waiting:
            wanted = {path: self._wanted_by(path) for path in waiting}
            self._find({pair for pairs in wanted.values() for pair in pairs})
            for path, pairs in wanted.items():
                files = [*(self._homes[name] for name, _ in pairs), *self._module_files(path)]
                files += self._initialisers_of(path)
                self._require_no_overrides(path)
                self.needs[path] = {file for file in files if file and file != path}
            waiting = sorted(set().union(*self.needs.values()) - self.needs.keys())
        self.objects: dict[str, Object] = {}
        for path in sorted(self.needs):
            self._add_after_its_modules(path)
        self.commons: dict[str, int] = {}
        self._connect()

    def _object(self, path: str) -> Object:
        found = self._compiled[path]
        assert isinstance(found, Object)
        return found

    def _wanted_by(self, path: str) -> list[tuple[str, bool]]:
        """Each symbol that the file needs, and whether it is a COMMON block."""
        found, scans = self._object(path), self._index.scans(path)
        names = [*found.named("U"), *(f"{name}_" for each in scans for name in each.specifics)]
        return [(name, False) for name in names] + [(name, True) for name in found.named("C")]

    def _module_files(self, path: str) -> list[str]:
        """Those of the modules that it uses, and of its submodules. Its callers may need them."""
        own = [f"sub{name}" for name in self._index.scans(path)[0].defines if " " in name]
        submodules = next(iter(self._index.candidates(own)), [])
        self._compiled.compile(submodules)
        files = [*self._compiled.module_files[path], *submodules]
        return [each for each in files if isinstance(self._compiled[each], Object)]

    def _initialisers_of(self, path: str) -> list[str]:
        """The files whose constructors may set this one's variables. Nothing refers to those."""
        found = self._object(path)
        symbols = set(found.named("BDT") if found.has_variables else ())
        names = {f"load {name}" for symbol in symbols for name in _source_names(symbol)}
        files = [
            each for group in self._index.candidates(names, with_programs=False) for each in group
        ]
        self._compiled.compile(files)
        users = [
            file
            for file in files
            if isinstance(each := self._compiled[file], Object)
            and symbols & set(each.named("U"))
            and each.runs_at_load
        ]
        self.initialisers.update(users)
        return users

    def _require_no_overrides(self, path: str) -> None:
        """Only the project's own build knows whether another file replaces a weak default."""
        for name in self._object(path).named("VW"):
            if not name.startswith("_Z"):  # C++'s weak symbols are all alike
                groups = self._index.candidates(_source_names(name), with_programs=False)
                home = self._home_of(name, groups, is_common=False)
                if home and self._object(home).symbols[name].kind not in "VWu":
                    raise defined_twice(f"the symbol `{name}`", [path, home])

    def _add_after_its_modules(self, path: str) -> None:
        if path in self.needs and path not in self.objects:
            for each in self._compiled.module_files[path]:
                self._add_after_its_modules(each)
            self.objects[path] = self._object(path)

    def _find(self, symbols: set[tuple[str, bool]]) -> None:
        new = {name: is_common for name, is_common in sorted(symbols) if name not in self._homes}
        # A test program may replace a library's function, such as LAPACK's error handler.
        groups = {
            name: self._index.candidates(
                _source_names(name), with_programs=not self._is_provided(name)
            )
            for name in new
        }
        self._compiled.compile(path for each in groups.values() if each for path in each[0])
        for name, is_common in new.items():
            self._homes[name] = self._home_of(name, groups[name], is_common)
            # Without its initial values, a COMMON block would silently hold zeros.
            failure = self.obstacles.get(name) or self.suspects.get(name)
            if is_common and failure and not self._homes[name]:
                raise failure()

    def _home_of(self, name: str, groups: Sequence[list[str]], is_common: bool) -> str | None:
        for files in groups:
            self._compiled.compile(files)
            strong, weak = list[str](), list[str]()
            for path in files:
                found = self._compiled[path]
                if not isinstance(found, Object):
                    is_sure = self._index.surely_defines(path, _source_names(name))
                    strong += [path] * (is_sure and not name.startswith("_Z"))
                    self.suspects.setdefault(name, found)
                elif found.defines(name):
                    (weak if found.symbols[name].kind in "VWu" else strong).append(path)
            if len(strong := self._compiled.without_programs(strong)) > 1:
                subject = f"{'the initial values of' if is_common else 'the symbol'} `{name}`"
                self.obstacles[name] = functools.partial(defined_twice, subject, strong)
                return None
            for path in strong or weak:
                if isinstance(found := self._compiled[path], Object):
                    return path
                self.obstacles[name] = found
                return None
        return None

    def _connect(self) -> None:
        """Accounts for definitions that the scan has missed, such as those that a macro makes."""
        homes: dict[str, str] = {}
        for path, found in self.objects.items():
            for name in found.named("BDGRST"):
                if name not in _MAIN and homes.setdefault(name, path) != path:
                    is_tentative = found.symbols[name].kind == "B" and found.unit.language == "c"
                    remedy = 'If a header defines it, pass flags=["-fcommon"]. ' * is_tentative
                    raise defined_twice(f"the symbol `{name}`", [homes[name], path], remedy)
        for path, found in self.objects.items():
            for name in found.named("UC"):
                if name in homes and name not in self.obstacles:
                    self.needs[path].add(homes[name])
                elif found.symbols[name].kind == "C":
                    self.commons[name] = max(self.commons.get(name, 0), found.symbols[name].size)


def _source_names(symbol: str) -> list[str]:
    """The names under which the index may list the definition of a linker's symbol."""
    if module := re.match(r"__(\w+?)(?:\.\w+)?_MOD_|_QM([a-z0-9_]+)", symbol):
        name = module[1] or module[2]
        return [f"module {name}", f"submodule {name}"]
    if re.match(r"_Z[A-Z]*S[a-z]", symbol):  # it is in C++'s namespace std
        return []
    if symbol.startswith("_Z"):  # each identifier follows its length
        names, position = [], 0
        while length := re.compile(r"\d+").search(symbol, position):
            position = length.end() + int(length[0])
            names.append(symbol[length.end() : position])
        return [*names, *(f"macro {name}" for name in names)]
    bare = re.sub("__?$", "", symbol)
    return [symbol, bare, f"common {bare}".replace("__BLNK", ""), *macro_names(symbol)]
