"""Finds LLVM's programs and Enzyme's wheel."""

import functools
import importlib.metadata
import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ..._base.errors import Refusal
from .._building import cache, toolchain

WHEEL_VERSION = "0.0.16"
# The IR that we edit is this version's, and the wheel's own LLVM reads its bitcode.
LLVM_VERSION = 22

_INSTALL = (
    f"On Debian or Ubuntu, run: sudo apt install clang-{LLVM_VERSION} flang-{LLVM_VERSION} "
    f"llvm-{LLVM_VERSION}"
)


def wheel() -> str:
    """The path of its extension module, which this process never loads."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Refusal("jaxbind runs Enzyme only on Linux on x86-64.")
    try:
        found = importlib.metadata.distribution("enzyme-ad")
    except importlib.metadata.PackageNotFoundError:
        found = None
    if found is None or found.version != WHEEL_VERSION:
        raise ModuleNotFoundError(
            f"Enzyme needs enzyme-ad=={WHEEL_VERSION}, from the extra 'enzyme'. "
            'In a clone of jaxbind, run: pip install ".[enzyme]"',
            name="enzyme_ad",
        )
    return str(found.locate_file("enzyme_ad/jax/enzyme_call.so"))


def compiler(language: str) -> list[str]:
    name = "flang" if language == "fortran" else "clang"
    variable = f"JAXBIND_{name.upper()}"
    chosen = shlex.split(os.environ.get(variable, ""))
    for program, *options in [chosen] if chosen else [[f"{name}-{LLVM_VERSION}"], [name]]:
        if path := shutil.which(program):
            command = [os.path.abspath(path), *options]
            if re.search(rf"{name} version {LLVM_VERSION}\.", toolchain.version(command)):
                return command
    raise FileNotFoundError(
        f'autodiff="enzyme" needs {name} {LLVM_VERSION}, and '
        f"{f'{variable} names something else' if chosen else 'found none'}. {_INSTALL}. If it is "
        f"not on the PATH, set {variable} to it."
    )


def llvm(name: str) -> str:
    """One of the programs that are installed beside clang."""
    folder = os.path.dirname(os.path.realpath(compiler("c")[0]))
    if path := shutil.which(name, path=folder) or shutil.which(f"{name}-{LLVM_VERSION}"):
        return path
    raise FileNotFoundError(
        f'autodiff="enzyme" needs LLVM\'s {name}, and found none in {folder}. {_INSTALL}.'
    )


def filtered(program: str, options: Sequence[str], text: str) -> str:
    """Passes a module through one of LLVM's programs."""
    with cache.scratch() as folder:
        (path := Path(folder, "module.ll")).write_text(text, "latin-1")
        return toolchain.run([llvm(program), str(path), *options]).decode("latin-1")


def fortran_runtime() -> str:
    return _runtime_of(*compiler("fortran"))


@functools.cache
def _runtime_of(*flang: str) -> str:
    command = [*flang, "-print-resource-dir"]
    folder = os.path.join(os.fsdecode(toolchain.run(command)).strip(), "lib")
    for parent, _, names in os.walk(folder):
        if "libflang_rt.runtime.a" in names:
            return os.path.join(parent, "libflang_rt.runtime.a")
    raise FileNotFoundError(f"flang's run-time library is not in {folder}. {_INSTALL}.")
