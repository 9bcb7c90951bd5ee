"""Links the files that a routine reaches, so that all routines of a folder share its variables.

A loaded library cannot grow, and a later routine may reach other files. So each file that has
variables goes into a library of its own, called a part, and so does each COMMON block that no file
initialises. A part's contents depend only on what its file reaches. It therefore has the same path
whichever routine asks for it, and the loader loads it once. Files without variables are simply
linked into every part that needs them.
"""

import concurrent.futures
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from .. import cache, toolchain, undefined
from ..build import Build, build, linker_flags
from ..sources import Sources, Unit
from .objects import Object
from .reach import Reach

_LEAST_COMMON_BYTES = 4096
_commons: dict[tuple[str, str], int] = {}  # the size of each COMMON block's part in this process


class Parts:
    """The libraries for the file `root`.

    `common` has the flags and the libraries of every link, of which `base` is the folder's own.
    `version` changes whenever the folder's sources do.

    Attributes:
        builds: Each comes after those that it needs, so the one with `root` is the last.
        missing: The symbols that nothing defines. A stub stands for each.
    """

    def __init__(self, reach: Reach, root: str, common: Sources, base: str, version: str) -> None:
        self._reach, self._common, self._base, self._version = reach, common, base, version
        self._stateful = {path for path, found in reach.objects.items() if found.has_variables}
        self._stateful |= reach.initialisers  # each must run only once
        self._below = {path: self._reached([path], lambda _: True) for path in self._stateful}
        self._futures: dict[object, concurrent.futures.Future[Build]] = {}
        self.missing: set[str] = set()
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            for name, size in sorted(reach.commons.items()):
                self._futures[name] = pool.submit(self._link_common, name, self._room(name, size))
            self._submit(self._group_of(root), pool)
        self.builds = [future.result() for future in self._futures.values()]

    def _reached(self, start: Iterable[str], is_passed: Callable[[str], bool]) -> set[str]:
        """The files that `start` needs, directly or through files for which `is_passed` holds."""
        found = set(waiting := list(start))
        while waiting:
            new = self._reach.needs[waiting.pop()] - found
            found |= new
            waiting += filter(is_passed, new)
        return found

    def _group_of(self, path: str) -> frozenset[str]:
        """Files with variables that need each other must share a part."""
        below = self._below.get(path, set()) & self._stateful
        return frozenset([path, *(each for each in below if path in self._below[each])])

    def _submit(self, group: frozenset[str], pool: concurrent.futures.Executor) -> None:
        if group in self._futures:
            return
        files = self._reached(group, lambda path: path not in self._stateful)
        others = sorted(files & self._stateful - group)
        for each in others:
            self._submit(self._group_of(each), pool)
        objects = [self._reach.objects[path] for path in sorted(files.difference(others))]
        blocks = {
            name for each in objects for name in each.named("CU")
        } & self._reach.commons.keys()
        needed = [self._futures[each] for each in (*map(self._group_of, others), *sorted(blocks))]
        self._futures[group] = pool.submit(self._link, objects, needed)

    def _link(
        self, objects: Sequence[Object], needed: Sequence[concurrent.futures.Future[Build]]
    ) -> Build:
        _, flags, libraries = self._common
        # Without this, each part would have a copy of its own of each COMMON block.
        flags += (*linker_flags("--no-define-common"),)
        parts = dict.fromkeys(each.result().path for each in needed)
        inputs = (*map(self._with_shared_inline_variables, objects), *parts, *libraries)
        obstacles = {name for each in objects for name in each.named("U")}
        obstacles &= self._reach.obstacles.keys()
        units = [each.unit for each in objects]
        built, missing = undefined.build_with_stubs(Sources((), flags, inputs), obstacles, units)
        self.missing |= missing
        return built

    def _with_shared_inline_variables(self, found: Object) -> str:
        """C++ defines an inline function's static variables in each file that uses the function.

        The loader makes one of all such "unique" symbols of one name, in the whole process. With a
        suffix, those of other folders and of earlier versions of this one stay apart.
        """
        if not (names := found.named("u")):
            return found.path
        suffix = cache.digest(self._base, self._version)[:12]

        def rename() -> str:
            with cache.scratch() as folder:
                table, output = Path(folder, "names"), Path(folder, "unit.o")
                table.write_text("".join(f"{name} {name}.{suffix}\n" for name in names), "latin-1")
                command = [toolchain.binary_tool("objcopy"), f"--redefine-syms={table}"]
                toolchain.run([*command, found.path, str(output)])
                return cache.stored(output.read_bytes(), ".o")

        return cache.remembered(cache.digest("renamed", found.path, suffix), rename)

    def _room(self, name: str, size: int) -> int:
        """Old code gives a COMMON block different sizes in different files, so this adds room."""
        rounded = max(_LEAST_COMMON_BYTES, 1 << (size - 1).bit_length())
        if (room := _commons.setdefault((self._base, name), rounded)) < size:
            raise ValueError(
                f"The COMMON block `{name}` has {size} bytes here, but a routine of this folder "
                f"that was bound earlier has given it only {room}. Bind this routine first."
            )
        return room

    def _link_common(self, name: str, size: int) -> Build:
        text = f'_Alignas(64) char block[{size}] __asm__("{name}") = {{0}};\n'
        flags = tuple(linker_flags("--default-symver", "--no-as-needed"))
        return build(Sources((Unit.of_text(text, "c"),), flags, (self._base,)))
