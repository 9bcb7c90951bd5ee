"""`autodiff="_enzyme"`: derivatives that are generated from the source of `f`."""

from .._kernels.code import Code
from .._kernels.definition import Definition
from .._kernels.role import JVP, F, Role

SOURCE = "_enzyme"  # private: native/_enzyme/README.md says why
ENDS_AT_SECOND = ': autodiff="_enzyme" stops at the second.'


def add_source(definition: Definition) -> None:
    f = definition.given[F].get("cpu")
    if (generated := f and f.differentiated_by(SOURCE)) is None:
        raise TypeError(
            f'{definition.label}: autodiff="_enzyme" needs the source of f. Make f with '
            "jaxbind.native.routine."
        )

    def source(definition: Definition, role: Role, platform: str) -> Code | None:
        return generated.derivative(role) if platform == "cpu" else None

    definition.sources[SOURCE] = source


def verify_again(definition: Definition) -> None:
    for code in definition.codes(JVP, SOURCE).values():
        code.forget_verification()
