"""Builds the extension. The package's metadata is in pyproject.toml."""

import os
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import numpy
from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup


def xla_headers() -> str:
    """The folder that holds xla/ffi/api/c_api.h, as the jaxlib in pyproject.toml ships it."""
    if folder := os.environ.get("JAXBIND_XLA_INCLUDE"):
        return folder
    jaxlib = find_spec("jaxlib")
    if jaxlib is None or not jaxlib.submodule_search_locations:
        raise SystemExit("Install jaxlib, or set JAXBIND_XLA_INCLUDE to its headers.")
    return str(Path(jaxlib.submodule_search_locations[0], "include"))


def files(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path("csrc").rglob(pattern))


if sys.platform == "win32":
    raise SystemExit("jaxbind runs on Linux and macOS. On Windows, install it in WSL.")

compile_flags = ["-Wall", "-Wextra"]
if not any(flag.startswith("-O") for flag in os.environ.get("CXXFLAGS", "").split()):
    compile_flags.append("-O2")
compile_flags += ["-isystem", xla_headers(), "-isystem", numpy.get_include()]
# Python 3.15 redefines macros of the C library, which warns except in a system header.
compile_flags += ["-isystem", sysconfig.get_path("include")]
link_flags = []
if os.environ.get("JAXBIND_WERROR") == "1":
    compile_flags.append("-Werror")
if os.environ.get("JAXBIND_SANITIZE") == "1":
    sanitize = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    compile_flags += [*sanitize, "-O1", "-g", "-fno-omit-frame-pointer"]
    link_flags += sanitize

ParallelCompile("JAXBIND_BUILD_JOBS").install()
setup(
    ext_modules=[
        Pybind11Extension(
            "jaxbind._extension",
            files("*.cc"),
            depends=[*files("*.h"), "jaxbind/include/jaxbind/kernel.h"],
            include_dirs=["csrc", "jaxbind/include"],
            cxx_std=17,
            extra_compile_args=compile_flags,
            extra_link_args=link_flags,
        )
    ]
)
