"""Compiled kernels. Each goes wherever a host function goes, and runs without Python."""

from ._compile import compile, include_dir
from ._library import Library, load
from ._pointer import Kernel, kernel
from ._tvm import tvm

__all__ = ["Kernel", "Library", "compile", "include_dir", "kernel", "load", "tvm"]
