"""Gives a worker the very build that this process has loaded, whatever the source is by now."""

import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._base.errors import Refusal
from .._building import cache
from .._building.build import Build
from .._building.sources import Sources, Unit
from .._external.library import Library
from .declaration import Declaration
from .project import Project, digest_of
from .running.binding import Binding
from .running.state import all_states
from .running.usage import Evidence
from .running.variables import named


class _Record(NamedTuple):
    """A project as it was built. It stays in the cache of builds, and only its key travels."""

    sources: Sources
    build: Build
    base: str
    parts: list[str]
    is_partial: bool
    source_digest: str
    declarations: Mapping[str, list[Declaration]]
    kernels: Mapping[tuple[Unit, ...], str]


class _ReceivedProject(Project):
    def __init__(self, record: _Record) -> None:
        self.sources, self.build, self.base, self.parts, self.is_partial = record[:5]
        self.source_digest, self._record, self._missing = record.source_digest, record, set()
        paths = dict.fromkeys([self.base, *self.parts])
        self.libraries = [self._load_part(path, (), self.base) for path in paths]
        self.library = self.libraries[-1]

    def declarations(self, name: str) -> list[Declaration]:
        return self._record.declarations.get(name) or super().declarations(name)

    def linked(self, units: Sequence[Unit]) -> Library:
        path = self._record.kernels.get(tuple(units))
        return self._load_kernels(path, units) if path else super().linked(units)

    def require_unchanged(self) -> None:
        if digest_of(self.sources) != self.source_digest:
            raise Refusal("its source has changed since it was loaded")


def record_key(project: Project, name: str, units: Sequence[Unit], kernels: str) -> str:
    """Stores the project, with the library of the routine's kernels, which was made of `units`."""
    key = cache.digest("sent", kernels, name, project.source_digest)
    place = (project.sources, project.build, project.base, project.parts, project.is_partial)
    rest = (project.source_digest, {name: project.declarations(name)}, {tuple(units): kernels})
    cache.remembered(key, lambda: _Record(*place, *rest))
    return key


def received(
    key: str, source_digest: str, remake: functools.partial[Any], assemble: Callable[..., Any]
) -> Any:
    """The routine in a worker. One that lacks the parent's cache builds the same source again."""
    record = cache.recall(key)
    if record and all(map(os.path.exists, [record.base, *record.parts, *record.kernels.values()])):
        return assemble(_ReceivedProject(record), remake)
    routine = remake()
    if routine.project.source_digest != source_digest:
        raise RuntimeError(
            f"{routine.label}: its source has changed since it was bound, and this worker does not "
            "share the cache of builds. Bind it again, or give the workers the same "
            "JAXBIND_CACHE_DIR."
        )
    return routine


def require_reproducible(
    binding: Binding, sent: Sequence[Binding], receiver: str, remedy: str
) -> None:
    """Refuses if the routine reads state that another process would lack."""
    state, setup, name = binding.state, binding.setup, binding.usage.declaration.name
    if setup is None:
        _require_no_set_up_of_shared_libraries(binding, sent, receiver, remedy)
    if binding.is_fresh or binding.usage.is_in_setup or setup != state.setup:
        return  # in this process too, its next call starts from the setup
    # A routine that travels only as a part of the setup will be called for nothing else.
    repeated = {binding.usage, *(each.usage for each in sent if not each.usage.is_in_setup)}
    writers = [each for each in [*state.usages.values()] if each.is_called and each not in repeated]
    if not writers:
        return
    with state.held():
        clear = binding.set_for([binding.usage], writers, Evidence.CLEAR)
        doubtful = binding.set_for([binding.usage], writers, Evidence.DOUBTFUL)
    if clear:
        raise Refusal(
            f"needs state that {receiver} would not get: the routine {name!r} reads "
            f"{named(clear)}, which calls of other routines have set. {remedy}"
        )
    if doubtful and setup is None:
        warnings.warn(
            f"jaxbind routine {name!r} uses {named(doubtful)}, which calls of other routines have "
            f"changed, and {receiver} will not get that. It does not matter if it is workspace, or "
            f"a table that the routine loads by itself. Otherwise: {remedy}",
            RuntimeWarning,
            stacklevel=1,
        )


def _require_no_set_up_of_shared_libraries(
    binding: Binding, sent: Sequence[Binding], receiver: str, remedy: str
) -> None:
    """Their variables cannot be seen, so this goes by the set-up routines that have been called."""
    reader, repeated = binding.usage, {each.usage for each in (binding, *sent)}
    if not reader.shared_libraries or any(each.setup is not None for each in sent):
        return
    for writer in (each for state in all_states() for each in [*state.usages.values()]):
        shared = reader.shared_libraries & writer.shared_libraries
        if not (shared and writer.is_called_by_hand) or writer in repeated:
            continue
        name, setter, file = reader.declaration.name, writer.declaration.name, min(shared)
        if writer.is_prebuilt and not writer.has_results:
            raise Refusal(
                f"needs state that {receiver} would not get: the routine {name!r} uses {file}, "
                f"which calls of {setter!r} have set up. {remedy}"
            )
        warnings.warn(
            f"jaxbind routine {name!r} uses {file}. If calls of {setter!r} have set that library "
            f"up, {receiver} will not get that. {remedy}",
            RuntimeWarning,
            stacklevel=1,
        )
