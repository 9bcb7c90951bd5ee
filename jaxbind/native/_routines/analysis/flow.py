"""Follows an address through the functions of a program, and sees what they do with it."""

import dataclasses
import enum
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..declaration import Access, Answer


class Step(enum.Enum):
    """What one statement does with a value."""

    COPY = enum.auto()  # the target is the value, perhaps plus an offset
    MIX = enum.auto()  # the target is computed from it, and may be a mere offset
    LOAD_NUMBER = enum.auto()
    LOAD_BASE = enum.auto()  # the target is the address in a Fortran array's descriptor
    LOAD = enum.auto()  # the target is whatever else it points to
    STORE = enum.auto()  # writes to where it points
    DESCRIBE = enum.auto()  # it goes into the target, which is a local descriptor
    KEEP = enum.auto()  # it goes into the target, which is some other local memory
    PASS = enum.auto()  # it is an argument of the target
    RETAIN = enum.auto()  # it is stored in memory that may outlast the function
    ESCAPE = enum.auto()  # it goes where it cannot be followed
    # These only tell how far an address reaches, and come beside one of the steps above.
    INDEX = enum.auto()  # it moves by whole structs
    OFFSET = enum.auto()  # the memory at `position` bytes from it is used
    RANGE = enum.auto()  # a varying number of bytes is copied from or to it


class Use(NamedTuple):
    step: Step
    target: str = ""
    position: int = 0


class Relation(enum.Enum):
    """How a value is related to the memory in question."""

    POINTER = enum.auto()  # it points into it
    OWNER = enum.auto()  # likewise, and addresses that are stored there belong to it too
    DESCRIPTOR = enum.auto()  # it points to a descriptor of it
    UNCERTAIN = enum.auto()  # it may lead to it, or to something else


@dataclasses.dataclass
class Function:
    """A function's statements, without their order.

    Attributes:
        parameters: The names of their values.
        uses: For each value, what is done with it. A global's name stands for its address, and
            starts with "@".
        overwritten: The values through which it stores before it does anything else with them.
        calls_indirectly: It calls a function through a pointer.
    """

    parameters: list[str]
    uses: dict[str, list[Use]] = dataclasses.field(default_factory=lambda: defaultdict(list))
    overwritten: set[str] = dataclasses.field(default_factory=set)
    calls_indirectly: bool = False

    def add(self, values: Iterable[str], step: Step, target: str = "", position: int = 0) -> None:
        for value in values:
            self.uses[value].append(Use(step, target, position))

    def store(self, address: str, is_at_entry: bool) -> None:
        if is_at_entry and address not in self.uses:
            self.overwritten.add(address)
        self.add([address], Step.STORE)


Unit = dict[str, Function]  # the functions of one file, by their symbols
Place = tuple[int, str]  # a file's index, and a function's symbol

# What functions of the runtime libraries do with each argument: read it, write it, or neither. The
# last letter also stands for all later arguments.
_KNOWN = {
    r"(__)?(mem(cpy|move|set)|strn?cpy|sn?printf)(_chk)?|llvm\.memset.*": "wr",
    r"mem(cmp|chr)|bcmp|strn?(len|cmp|casecmp)|ato[if]|f?puts|fwrite|fopen(64)?": "r",
    r"(__)?f?printf(_chk)?": "r",
    r"free|prefetch|_gfortran_size[01]|llvm\.(lifetime|assume|prefetch|stackrestore).*": "-",
    r"_gfortran_transfer_\w+_write|_FortranAioOutput\w+": "-r",
    r"_gfortran_transfer_\w+|_FortranAioInput\w+": "-w",
    r"_gfortran_(compare_string|string_(len_trim|index|scan|verify)|select_string)": "r",
    r"_gfortran_(error_)?stop_string|_FortranA(StopStatementText|CharacterCompare\w*)": "r",
    r"_gfortran_(matmul|reshape|spread|[ce]o?shift\d|[ms]?(max|min)(loc\d|val))(_\w+)?": "wr",
    r"_FortranA(Sum|Product|Maxval|Minval|DotProduct|Norm2_)((Real|Integer|Complex)?\d+)": "r",
}


class Program:
    def __init__(self, units: Sequence[Unit]) -> None:
        self._units = units
        self._homes = defaultdict[str, list[int]](list)
        for index, unit in enumerate(units):
            for symbol in unit:
                self._homes[symbol].append(index)

    def places(self, symbol: str, seen_from: int | None = None) -> list[Place]:
        """A file's own function, which may be static, hides those of other files."""
        homes = self._homes.get(symbol, [])
        return [(index, symbol) for index in homes if index == seen_from or seen_from not in homes]

    def function(self, place: Place) -> Function:
        return self._units[place[0]][place[1]]

    def reached(self, start: Place) -> list[Place]:
        """`start`, and the functions that it calls or names, directly or not."""
        seen, waiting = {start}, [start]
        while waiting:
            place = waiting.pop()
            for name in (value[1:] for value in self.function(place).uses if value[0] == "@"):
                callees = set(self.places(name, place[0]))
                waiting += callees - seen
                seen |= callees
        return sorted(seen)

    def access(self, starts: Iterable[tuple[Place, str, Relation]]) -> Access:
        """What happens to the memory to which these values are related."""
        answers = {"r": Answer.NO, "w": Answer.NO}
        for place, use, relation in self._uses(starts):
            certainty = Answer.MAYBE if relation is Relation.UNCERTAIN else Answer.YES
            for effect in self._effects(place, use, relation):
                for key in "rw" if effect == "?" else effect:
                    answer = Answer.MAYBE if effect == "?" else certainty
                    answers[key] = max(answers[key], answer)
        return Access(answers["r"], answers["w"])

    def is_retained(self, start: tuple[Place, str, Relation]) -> Answer:
        """Whether the memory's address is stored where it may outlast the call."""
        answer = Answer.NO
        for place, use, relation in self._uses([start]):
            if use.step is Step.RETAIN and relation is Relation.POINTER:
                return Answer.YES
            if "?" in self._effects(place, use, relation):
                answer = Answer.MAYBE
        return answer

    def is_indexed(self, start: tuple[Place, str, Relation], item_size: int) -> Answer:
        """Whether the address of a struct of this size is used for those that would follow it.

        No struct that is in scope has an array of structs in it.
        """
        answer = Answer.NO
        for place, use, relation in self._uses([start]):
            is_beyond = use.step is Step.OFFSET and use.position >= item_size
            if (is_beyond or use.step is Step.INDEX) and relation is Relation.POINTER:
                return Answer.YES
            is_unseen = use.step is Step.PASS and not self.places(use.target, place[0])
            if is_unseen or use.step in (Step.INDEX, Step.RANGE, Step.ESCAPE, Step.RETAIN):
                answer = Answer.MAYBE
        return answer

    def _uses(
        self, starts: Iterable[tuple[Place, str, Relation]]
    ) -> Iterator[tuple[Place, Use, Relation]]:
        """Each use of these values, and of those that they lead to."""
        seen = set(starts)
        waiting = list(seen)
        while waiting:
            place, value, relation = waiting.pop()
            uses = self.function(place).uses
            # GCC keeps a parameter in memory, under its bare name, if its address is taken.
            reached = {(place, value[:-3], Relation.UNCERTAIN)} if value[-3:] == "(D)" else set()
            for use in uses.get(value, ()):
                reached.update(self._successors(place, use, relation))
                yield place, use, relation
            waiting += reached - seen
            seen |= reached

    def _effects(self, place: Place, use: Use, relation: Relation) -> str:
        """Has "r" if the step reads the memory, "w" if it writes it, and "?" if nobody knows."""
        if use.step in (Step.ESCAPE, Step.RETAIN):
            return "?"
        if use.step is Step.PASS:
            if callees := self.places(use.target, place[0]):
                return "?" * any(use.position >= len(self.function(c).parameters) for c in callees)
            letters = next((v for k, v in _KNOWN.items() if re.fullmatch(k, use.target)), "?")
            return letters[min(use.position, len(letters) - 1)].strip("-")
        if relation is Relation.DESCRIPTOR:
            return ""
        is_load = use.step in (Step.LOAD, Step.LOAD_BASE, Step.LOAD_NUMBER)
        return "r" if is_load else "w" * (use.step is Step.STORE)

    def _successors(
        self, place: Place, use: Use, relation: Relation
    ) -> Iterator[tuple[Place, str, Relation]]:
        match use.step, relation:
            case Step.PASS, _:
                for callee in self.places(use.target, place[0]):
                    for name in self.function(callee).parameters[use.position :][:1]:
                        yield callee, name, relation
            case ((Step.LOAD | Step.LOAD_BASE), Relation.POINTER):
                pass  # an array of numbers holds no addresses
            case Step.LOAD_BASE, Relation.DESCRIPTOR:
                yield place, use.target, Relation.POINTER
            case ((Step.COPY | Step.LOAD | Step.LOAD_BASE), _):
                yield place, use.target, relation
            case Step.DESCRIBE, (Relation.POINTER | Relation.DESCRIPTOR):
                yield place, use.target, Relation.DESCRIPTOR
            case ((Step.DESCRIBE | Step.KEEP | Step.MIX), _):
                yield place, use.target, Relation.UNCERTAIN


def split_arguments(text: str) -> list[str]:
    """Splits at the commas that are in no brackets."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(r"[(\[{]|[)\]}]|,", text):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if found[0] == "," and not depth:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()] if text.strip() else []
