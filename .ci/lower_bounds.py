"""Prints requirements that pin JAX, and the users' extras that `make test` has, to their bounds."""

import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def expanded(lines: Iterable[str]) -> Iterator[Requirement]:
    for requirement in map(Requirement, lines):
        if requirement.name == PROJECT["name"]:
            yield from expanded(line for extra in requirement.extras for line in EXTRAS[extra])
        else:
            yield requirement


def lower_bound(requirement: Requirement) -> str:
    for each in requirement.specifier:
        if each.operator in (">=", "=="):
            return each.version
    raise SystemExit(f"pyproject.toml gives {requirement.name} no lower bound. Add one.")


(jax,) = (each for each in expanded(PROJECT["dependencies"]) if each.name == "jax")
optional = expanded(line for line in EXTRAS["test"] if Requirement(line).name == PROJECT["name"])
pins = {each.name: lower_bound(each) for each in (jax, *optional)} | {"jaxlib": lower_bound(jax)}
print(*(f"{name}=={version}" for name, version in sorted(pins.items())), sep="\n")
