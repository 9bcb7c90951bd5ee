"""Turns the keywords of an op into its sources. No other module knows a source by name."""

from collections.abc import Mapping
from typing import Any

from .._kernels.source import Source
from .autodiff import Autodiff, LibrarySource
from .differences import DifferenceSource
from .enzyme import Enzyme
from .jacobian import JacobianSource


def sources_for(options: Mapping[str, Any], label: str) -> list[Source]:
    """Returns the op's sources, in the order in which they are tried after the user's own rules."""
    sources: list[Source] = []
    if (jacobian := options.get("jacobian")) is not None:
        sources.append(JacobianSource(jacobian, label))
    match options.get("autodiff"):
        case None:
            pass
        case Autodiff():
            sources.append(LibrarySource(options))
        case Source() as source:
            sources.append(source)
        case str(Enzyme.name):
            sources.append(Enzyme())
        case other:
            raise TypeError(
                f'{label}: autodiff must be a jaxbind.Autodiff or "enzyme", not {other!r}.'
            )
    if (differences := options.get("finite_differences", False)) is not False:
        sources.append(DifferenceSource(differences, label))
    return sources
