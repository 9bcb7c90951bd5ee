"""Lowers a function to StableHLO that the runtime's XLA can compile."""

import contextlib
from collections.abc import Iterator

import jax
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from .._lowering.custom_call import TARGET, key_maker
from .flat_function import FlatFunction
from .kernels import Kernels

STABLEHLO_VERSION = "1.13.3"  # the newest that the runtime's plugin reads

# The custom calls that a bundle may hold: jaxbind's own, and those that XLA's compiler expands.
_AVAILABLE = {
    TARGET,
    "ApproxTopK",
    "ProductOfElementaryHouseholderReflectors",
    "Qr",
    "Sharding",
    "mhlo.erf",
    "mhlo.topk",
}


def lower(function: FlatFunction) -> tuple[bytes, Kernels]:
    platform = _platform_for(function)
    checks = [jax.export.DisabledSafetyCheck.custom_call(target) for target in _AVAILABLE]
    with _collecting() as kernels:
        # Unlike a plain lowering, this keeps constants inside, and leaves only stable dialects.
        exporter = jax.export.export(function.jitted, platforms=[platform], disabled_checks=checks)
        exported = exporter(*function.types)
    if exported.nr_devices != 1:
        raise ValueError(
            f"This program is sharded over {exported.nr_devices} devices, and a bundle runs on "
            "one. Export it without its mesh."
        )
    with mlir.make_ir_context() as context:
        module = stablehlo.deserialize_portable_artifact(context, exported.mlir_module_serialized)
        # Debug locations would reveal the paths of the author's source files.
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
        try:
            return stablehlo.serialize_portable_artifact(module, STABLEHLO_VERSION, True), kernels
        except ValueError as error:
            raise ValueError(
                f"This program uses an operation that StableHLO {STABLEHLO_VERSION}, which a "
                "bundle holds, cannot express. Write it in another way."
            ) from error


@contextlib.contextmanager
def _collecting() -> Iterator[Kernels]:
    kernels = Kernels()
    token = key_maker.set(kernels.key)
    try:
        yield kernels
    finally:
        key_maker.reset(token)


def _platform_for(function: FlatFunction) -> str:
    """Chooses the platform to lower for.

    "cpu" gives the same program as `jax.jit`, but may call jaxlib's LAPACK, which the runtime
    lacks. "generic" avoids those calls.
    """
    if not (missing := _missing_calls(function, "cpu")):
        return "cpu"
    if not any("callback" in target for target in missing):
        with contextlib.suppress(NotImplementedError):  # a primitive has no generic rule
            if not (missing := _missing_calls(function, "generic")):
                return "generic"
    raise ValueError(
        "This program cannot go into a bundle: the runtime lacks the custom call "
        f"{', '.join(map(repr, sorted(missing)))}. {_remedy(missing)}"
    )


def _remedy(missing: set[str]) -> str:
    if any("callback" in target for target in missing):
        return (
            "A callback runs Python: remove jax.debug.print, and replace jax.pure_callback and its "
            "like with a kernel from jaxbind.native.compile or jaxbind.native.load."
        )
    return (
        "Write that part with other JAX operations, or as a kernel from jaxbind.native.compile or "
        "jaxbind.native.load."
    )


def _missing_calls(function: FlatFunction, platform: str) -> set[str]:
    with _collecting():
        module = function.traced.lower(lowering_platforms=(platform,)).compiler_ir("stablehlo")
    targets = set()

    def visit(operation: ir.Operation) -> ir.WalkResult:
        if operation.name == "stablehlo.custom_call":
            targets.add(ir.StringAttr(operation.attributes["call_target_name"]).value)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return targets - _AVAILABLE
