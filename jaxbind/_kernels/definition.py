"""An op's identity, and its code for each role.

Compiled programs own a definition, and build their kernels from it. So it must not refer to the
op, which could then never be freed.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .. import _extension
from .._base.errors import Refusal
from .activity import Activity
from .code import Code, OnFailure
from .locking import Locking
from .programs.command import Command
from .python.python_code import name_of
from .python.ufuncs import inner_loop
from .role import F, Role, ordinal
from .row_by_row import RowByRow
from .source import GivenRules, Source
from .spec import GIVEN, KernelSpec
from .workers.pooled_code import PooledCode, Workers

# What users pass for a role. A mapping has one for each platform.
UserCode = Callable[..., Any] | Code | Mapping[str, Callable[..., Any] | Code]

_STALLED = (
    "has been waiting for several seconds while this process did nothing. If it calls JAX, it is "
    "waiting behind the programs that its caller has queued: pass calls_jax=True, or wait for each "
    "result with jax.block_until_ready, as an exported program must. If not, pass calls_jax=False."
)
_STALLED_ALTHOUGH_BLOCKING = (
    "has been waiting for several seconds while this process did nothing. If it is inside JAX, it "
    "is waiting behind the programs that its caller has queued. JAX runs a program in the "
    "background, even with calls_jax=True, if its arguments are still being computed. Wait for "
    "each result with jax.block_until_ready."
)
_PLATFORMS = ("cpu", "cuda")
_ordinals: dict[str, Iterator[int]] = {}
latest_named: dict[str, "Definition"] = {}


class Definition:
    """Made from the user's code for each role. `adapt` makes a `Code` of a Python function.

    Attributes:
        name: The `name=`, or else the function's.
        label: Starts every message about the op.
        scope: Its name in profiles.
        ordinal: How many earlier ops have this name.
        given: For each role that the user passed, its code by platform.
        f: The code of the function itself, for the host if there is one.
        sources: By name, where code comes from. The first that has a role serves it.
        locking: Which of its kernels may run at the same time.
        batching: The `batching=` of its functions.
        calls_jax: The `calls_jax=`: whether its functions call JAX, or None if nobody has said.
        on_failure: If set, a row that fails gives NaN, and this gets its index and message.
        workers: If set, rows run there.
        calls_of_f: Its count changes after a program has called `f`. Probes do not change it.
        activity: Its counters, for `jaxbind.monitor`.
    """

    def __init__(
        self,
        codes: Mapping[Role, UserCode | None],
        adapt: Callable[[Callable[..., Any], Role], Code],
        *,
        name: str | None,
        thread_safe: bool | None,
        sources: Sequence[Source] = (),
        device: str = "host",
        batching: Any = "sequential",
        calls_jax: bool | None = None,
    ) -> None:
        self.name, self.is_named = name or _name_of(codes[F]), name is not None
        self.label = label_of(codes[F], name)
        self.scope = re.sub(r"[^\w.<>-]", "_", self.name, flags=re.ASCII)
        self.batching, self.calls_jax = batching, calls_jax
        self.on_failure: OnFailure | None = None
        self.workers: Workers | None = None
        self.activity = Activity(self.name)
        self.given = {
            role: {
                platform: each if isinstance(each, Code) else adapt(each, role)
                for platform, each in _validated(code, device, f"{self.label}: {role}").items()
            }
            for role, code in codes.items()
            if code is not None or role == F
        }
        self.f = self.given[F].get("cpu") or self.given[F]["cuda"]
        self.sources = {source.name: source for source in (GivenRules(), *sources)}
        self.locking, self._lock = Locking(thread_safe), _extension.Lock()
        self.calls_of_f = _extension.CallCounter()
        self.ordinal = next(_ordinals.setdefault(self.name, itertools.count()))

    def publish(self) -> None:
        """Makes this the op that exported programs find by its name, if it was given one."""
        if self.is_named:
            latest_named[self.name] = self

    def given_codes(self) -> list[Code]:
        return [code for codes in self.given.values() for code in codes.values()]

    def source_of(self, role: Role) -> Source | None:
        return next((each for each in self.sources.values() if self.codes(role, each.name)), None)

    def codes_of(self, role: Role) -> dict[str, Code]:
        """Those of the first source that has the role."""
        return next(filter(None, (self.codes(role, source) for source in self.sources)), {})

    def lacks_order(self, order: int) -> str:
        """The start of the error for a derivative of this order, which no source has."""
        remedies = filter(None, (source.remedy(order) for source in self.sources.values()))
        remedy = next(remedies, "pass finite_differences=True for the second.")
        return f"{self.label} has no {ordinal(order)} derivative: {remedy}"

    def codes(self, role: Role, source: str = GIVEN) -> dict[str, Code]:
        """By platform, the host first. Empty if the source lacks the role."""
        if (found := self.sources.get(source)) is None:
            return {}
        return {each: code for each in _PLATFORMS if (code := found.code(self, role, each))}

    def code_for(self, spec: KernelSpec) -> Code:
        platform = "cuda" if spec.on_device else "cpu"
        if not (codes := self.codes(spec.role, spec.source)):
            raise Refusal(f"needs its {spec.title}, which this definition of the name lacks.")
        if platform not in codes:
            raise Refusal(
                f"has no {platform} kernel for its {spec.role}. Run it where it has one, or "
                'give one for each platform: {"cpu": f, "cuda": g}.'
            )
        code = inner_loop(codes[platform].function, spec.ufunc_loop) or codes[platform]
        return PooledCode(code, self.workers) if self.workers and not code.takes_all_rows else code

    def may_call_jax(self) -> bool:
        return self.calls_jax is not False and any(c.may_call_jax for c in self.given_codes())

    def build(
        self, spec: KernelSpec, *, with_markers: bool = True, on_failure: OnFailure | None = None
    ) -> _extension.Kernel:
        code, on_failure = self.code_for(spec), on_failure or self.on_failure
        if isinstance(code, PooledCode):
            return code.kernel(spec, with_markers, on_failure)
        if code.takes_all_rows or not spec.n_levels:
            return code.build(self.traits(code, spec, with_markers, on_failure), spec)
        row = spec.replace(n_levels=0)
        rows = RowByRow(
            lambda callback: code.build(self.traits(code, row, with_markers, callback), row),
            spec,
            "sequential" if code.takes_one_row or spec.keys else self.batching,
            on_failure,
            spec.label(self.label),
        )
        return rows.kernel()

    def build_for_program(self, spec: KernelSpec) -> _extension.Kernel:
        """The kernel of a custom call, as opposed to one that another kernel runs."""
        kernel = self.build(spec)
        if spec.role == F:
            kernel.counter = self.calls_of_f
        return kernel

    def traits(
        self, code: Code, spec: KernelSpec, with_markers: bool, on_failure: OnFailure | None = None
    ) -> _extension.KernelTraits:
        on_host = not spec.on_device  # the extension reads and writes only host memory
        label = spec.label(self.label)
        is_program = isinstance(code.function, Command)  # this process is idle while one runs
        stalled = self._stall_warning(spec) if code.may_call_jax and not is_program else ""
        return _extension.KernelTraits(
            label=label,
            locks=self.locking.locks(self._lock, code, self.given_codes()),
            parallel_rows=on_host and self.locking is Locking.NONE,
            seed_starts=spec.seed_starts if on_host else [],
            stall_warning=stalled and f"{label} {stalled}",
            on_failure=on_failure if on_host and not code.takes_all_rows else None,
            needed=spec.needed,
            unwritten_remedy=code.unwritten_remedy if on_host and with_markers else "",
            on_device=spec.on_device,
            operand_names=spec.operand_names,
            counters=None if code.takes_all_rows else self.activity.counters(spec.role),
            waits_for_program=is_program,
        )

    def _stall_warning(self, spec: KernelSpec) -> str:
        if not spec.blocks_caller:
            return _STALLED if self.may_call_jax() else ""
        # Unless the user says that it calls JAX, an idle function more likely waits for a program.
        return _STALLED_ALTHOUGH_BLOCKING if self.calls_jax else ""


def label_of(f: object, name: str | None) -> str:
    return f"jaxbind op {name or _name_of(f)!r}"


def by_platform(code: Any, device: str) -> dict[str, Any]:
    """What the user passed for a role. "host" is another name for the platform "cpu"."""
    codes = code if isinstance(code, Mapping) else {device: code}
    return {"cpu" if platform == "host" else platform: each for platform, each in codes.items()}


def _validated(code: Any, device: str, subject: str) -> dict[str, Any]:
    codes = by_platform(code, device)
    has_both_names = isinstance(code, Mapping) and len(code) > len(codes)
    if not codes or has_both_names or not codes.keys() <= set(_PLATFORMS):
        raise ValueError(f'{subject} may have kernels for "cpu" and "cuda", not for {list(code)}.')
    for each in codes.values():
        if not (callable(each) or isinstance(each, Code)):
            raise TypeError(
                f"{subject} must be a function or a kernel from jaxbind.native, not {each!r}."
            )
    return codes


def _name_of(code: object) -> str:
    if isinstance(code, Mapping) and code:
        codes = by_platform(code, "cpu")
        code = codes.get("cpu", codes.get("cuda"))
    return code.name if isinstance(code, Code) else name_of(code)
