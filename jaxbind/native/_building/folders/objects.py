"""Compiles single files of a folder, on all cores, and keeps each object file in the cache."""

import concurrent.futures
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..._external.library import file_version
from .. import cache, fortran, remedies, toolchain
from ..sources import Unit, require_line_feeds
from ..toolchain import CompileError
from ..undefined import with_sections
from .index import Index

_FORMAT = 2  # of the records in the cache


class Symbol(NamedTuple):
    kind: str  # the letter that `nm` prints for it
    size: int


@dataclasses.dataclass(frozen=True)
class Object:
    """A compiled file.

    Attributes:
        unit: Its source.
        path: The object file.
        symbols: All that it defines or needs, by name.
        own_modules: The Fortran module files that it wrote.
        modules: Those, and the ones that it was compiled against.
        version: Changes with its source, even where the object file does not.
    """

    unit: Unit
    path: str
    symbols: Mapping[str, Symbol]
    own_modules: Mapping[str, bytes]
    modules: Mapping[str, bytes]
    version: str

    def named(self, kinds: str) -> list[str]:
        return [name for name, symbol in self.symbols.items() if symbol.kind in kinds]

    def defines(self, name: str) -> bool:
        return name in self.symbols and self.symbols[name].kind in "ABDGRSTVWiu"

    @property
    def has_variables(self) -> bool:
        return bool(self.named("BbDdGgSs"))

    @property
    def runs_at_load(self) -> bool:
        return b".init_array" in Path(self.path).read_bytes()


# A file that does not compile is no error until it is needed, and only then is the error made.
Failure = Callable[[], Exception]


class Objects:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._futures: dict[str, concurrent.futures.Future[Object | Failure]] = {}
        self.module_files: dict[str, list[str]] = {}  # for each file, those whose modules it uses

    def __getitem__(self, path: str) -> Object | Failure:
        return self._futures[path].result()

    def without_programs(self, paths: list[str]) -> list[str]:
        """Drops the main programs, unless all are. The scan misses those without a name."""
        programs = [
            p for p in paths if isinstance(each := self[p], Object) and each.defines("main")
        ]
        return [path for path in paths if path not in programs] or paths

    def compile(self, paths: Iterable[str]) -> None:
        """Compiles these files, and before each the files of the modules that it uses."""
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            try:
                for path in paths:
                    self._submit(path, pool)
                concurrent.futures.wait(self._futures.values())
            except BaseException:
                pool.shutdown(cancel_futures=True)
                raise

    def _submit(self, path: str, pool: concurrent.futures.Executor) -> None:
        if path in self.module_files:
            return
        self.module_files[path], rivals, scans = [], {}, self._index.scans(path)
        own = {name for each in scans for name in each.defines}
        for module in sorted({f"module {name}" for each in scans for name in each.uses} - own):
            files = next(iter(self._index.candidates([module])), [])
            if len(files) > 1:
                rivals[module] = files
            elif files:
                self._submit(files[0], pool)
                # A file waits only for those submitted before it, so the pool cannot deadlock.
                self.module_files[path] += files * (files[0] in self._futures)
        self._futures[path] = pool.submit(self._compile, path, rivals)

    def _compile(self, path: str, rivals: Mapping[str, list[str]]) -> Object | Failure:
        unit, used = self._index.unit(path), [self[each] for each in self.module_files[path]]
        modules = {
            name: content
            for each in used
            if isinstance(each, Object)
            for name, content in each.modules.items()
        }
        has_includes = bool(self._index.scans(path)[0].includes)
        lacking: dict[str, Failure] = {
            module: functools.partial(defined_twice, f"the {module}", files)
            for module, files in rivals.items()
        }
        for file, each in zip(self.module_files[path], used):
            if not isinstance(each, Object):
                names = [name for scan in self._index.scans(file) for name in scan.defines]
                lacking |= {name: each for name in names if name.startswith("module ")}
        # In place of a module that is lacking, the compiler would take one from an earlier build.
        for stale in fortran.visible_modules(unit) if lacking else ():
            if f"module {stale.stem}" in lacking:
                return lacking[f"module {stale.stem}"]
        try:
            require_line_feeds(unit)
            return _cached_or_new(unit, modules, has_includes)
        except (CompileError, ValueError, OSError) as caught:
            error = caught

        def failure() -> Exception:
            # A `use` may be under an #ifdef, so only the compiler knows if a module is lacking.
            if not isinstance(error, CompileError):
                return error
            for module, cause in lacking.items() if fortran.lacks_module(error) else ():
                if re.search(
                    rf"\b{re.escape(module.removeprefix('module '))}\.s?mod", error.output
                ):
                    return cause()
            with cache.scratch() as folder:
                fortran.write_modules(modules, folder)
                return remedies.with_flags_that_mend(error, unit, folder)

        return failure


def defined_twice(subject: str, files: list[str], remedy: str = "") -> ValueError:
    return ValueError(
        f"jaxbind found {subject} in both {files[0]} and {files[1]}. {remedy}Give a folder that "
        "has only one of them, or a list of the files to build."
    )


def _cached_or_new(unit: Unit, modules: Mapping[str, bytes], has_includes: bool) -> Object:
    is_fortran, compiler = unit.language == "fortran", toolchain.compiler(unit.language)
    command = with_sections(unit).command()
    if unit.language == "c++" and toolchain.is_gnu(compiler):
        command.append("-fgnu-unique")  # parts.py relies on this
    source = Path(unit.path).read_bytes()
    visible = [(each, file_version(each)) for each in fortran.visible_modules(unit) if is_fortran]
    context = (command, toolchain.version(compiler), toolchain.environment(command), visible)
    key = cache.digest("object", _FORMAT, context, source, sorted(modules.items()))
    record = cache.recall(key)
    is_known = record and os.path.exists(record[1])
    if not is_known or any(file_version(file) != version for file, version in record[0].items()):
        with cache.scratch() as folder:
            fortran.write_modules(modules, folder)
            output, rule = Path(folder, "unit.o"), Path(folder, "unit.d")
            listing = [] if is_fortran else ["-MD", "-MF", str(rule)]
            toolchain.run([*command, *listing, "-c", "-o", str(output)], folder)
            own = {k: v for k, v in fortran.modules_in(folder).items() if k not in modules}
            if is_fortran:
                fortran.require_whole_lines(unit, folder)
            read: list[str] | None = []
            if not is_fortran:
                read = toolchain.prerequisites(rule.read_bytes())
            elif has_includes:
                read = fortran.files_read(unit, folder)
            path = cache.stored(output.read_bytes(), ".o", unit.path)
        files = [file for file in read or () if not file.startswith(folder)]
        inputs = {file: file_version(file) for file in files if file != unit.path}
        record = (inputs, path, _symbols(path), own)
        if read is not None and source == Path(unit.path).read_bytes():
            cache.remember(key, record)
    inputs, path, symbols, own = record
    symbols = {name: Symbol(*each) for name, each in symbols.items()}
    return Object(unit, path, symbols, own, {**modules, **own}, cache.digest(key, inputs))


def _symbols(path: str) -> dict[str, tuple[str, int]]:
    lines = toolchain.run([*toolchain.symbol_lister(), "-P", path]).decode("latin-1").splitlines()
    rows = [line.split() for line in lines]
    return {row[0]: (row[1], int(row[3], 16) if len(row) > 3 else 0) for row in rows if row[1:]}
