"""The names that a function's bytecode uses."""

import dataclasses
import dis
import functools
import types

_INDIRECT = frozenset({"getattr", "globals", "vars", "eval", "exec", "__dict__", "attrgetter"})


@dataclasses.dataclass(frozen=True)
class Names:
    """Those of a function, and of the functions and comprehensions in it.

    Attributes:
        globals: The globals that it reads or assigns.
        attributes: The attributes that it reads, of whatever object.
        assigned_globals: Those that it assigns, after a `global` statement.
        assigned_attributes: The attributes that it assigns, of whatever object.
        imports: The modules of its `import` statements, without any leading dots.
    """

    globals: frozenset[str]
    attributes: frozenset[str]
    assigned_globals: frozenset[str]
    assigned_attributes: frozenset[str]
    imports: frozenset[str]

    @property
    def is_indirect(self) -> bool:
        """Whether it may read a variable that it does not name, as with `getattr`."""
        return not _INDIRECT.isdisjoint(self.globals | self.attributes)


@functools.lru_cache(maxsize=1 << 14)
def names_in(code: types.CodeType) -> Names:
    uses, waiting = set(), [code]
    while waiting:
        each = waiting.pop()
        waiting += [inner for inner in each.co_consts if isinstance(inner, types.CodeType)]
        uses |= {
            (i.opname, i.argval) for i in dis.get_instructions(each) if i.opcode in dis.hasname
        }

    def used_by(*instructions: str) -> frozenset[str]:
        return frozenset(name for instruction, name in uses if instruction in instructions)

    return Names(
        globals=used_by("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"),
        attributes=used_by("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"),
        assigned_globals=used_by("STORE_GLOBAL"),
        assigned_attributes=used_by("STORE_ATTR"),
        imports=used_by("IMPORT_NAME"),
    )
