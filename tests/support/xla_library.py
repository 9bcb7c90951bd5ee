"""Build C++ that uses XLA's FFI headers, and is no jaxbind kernel."""

import os
import shlex
import subprocess

import jax


def build_library(target, *sources_and_flags):
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++17", "-shared", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror"]
    headers = ["-isystem", jax.ffi.include_dir()]
    subprocess.run([*compiler, *flags, *headers, *sources_and_flags, "-o", target], check=True)
