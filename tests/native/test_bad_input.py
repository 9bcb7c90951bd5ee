"""Each mistake gets a clear error, and the process lives."""

import ctypes
import pickle
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from support.native import KERNELS, constant_source, library, source_of, value_of
from support.ops import ERRORS_AFTER_SUCCESS, run
from support.process import isolated

import jaxbind
from jaxbind import native


def test_missing_or_broken_library(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"libnone\.so': no such file"):
        native.load(tmp_path / "libnone.so")
    with pytest.raises(OSError, match=r"could not load the library 'libnone\.so'"):
        native.load("libnone.so")
    with pytest.raises(FileNotFoundError):
        native.load("")
    (tmp_path / "text.so").write_text("This is no library. " * 10)
    with pytest.raises(OSError, match=r"could not load the library .*text\.so"):
        native.load(tmp_path / "text.so")
    with pytest.raises(OSError, match="undefined symbol: absent"):
        native.compile("int absent(void);\n" + constant_source("absent()"))


def test_a_rebuilt_library_is_not_taken_for_the_old_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(native.compile(constant_source(1))._path, "libmine.so")
    first = native.load("libmine.so")
    Path(shutil.copy(native.compile(constant_source(2))._path, "new")).replace("libmine.so")
    with pytest.raises(OSError, match="has changed since this process loaded it"):
        native.load("libmine.so")
    assert value_of(first.constant) == 1


@pytest.mark.parametrize("name", ["absent", "printf", "a_variable", "jaxbind_abi_idle", "é"])
def test_only_the_librarys_own_functions_are_kernels(name):
    with pytest.raises(AttributeError, match=f"has no kernel '{name}'. Define it with"):
        getattr(library("interface.c"), name)


@pytest.mark.parametrize(
    ("variable", "language"),
    [("CC", "c"), ("CXX", "c++"), ("FC", "fortran"), ("NVCC", "cuda"), ("CUDACXX", "cuda")],
)
def test_missing_compiler(variable, language, monkeypatch):
    monkeypatch.delenv("NVCC", raising=False)
    monkeypatch.setenv(variable, "no-such-compiler -O1")
    with pytest.raises(FileNotFoundError, match=f"'no-such-compiler'.* set {variable} to it"):
        native.compile(constant_source(1), language=language)


def test_a_compile_error_shows_the_compilers_output(tmp_path, empty_cache):
    file = tmp_path / "typo é.cc"
    file.write_text("\n\nint x = undeclared;")
    with pytest.raises(RuntimeError, match=re.escape(f"{file}:3") + ".*undeclared"):
        native.compile(file)
    with pytest.raises(RuntimeError, match=r'(?s)pass language="c\+\+".*vector'):
        native.compile("#include <vector>")
    with pytest.raises(RuntimeError, match=r"(?s)could not compile.*\n.*no_such_library.*\n\$ "):
        native.compile(constant_source(1), libraries=["no_such_library"])
    assert {file.suffix for file in empty_cache.iterdir()} == {".c"}


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("kernels/mine.c", {}, ValueError, r"pass pathlib.Path\('kernels/mine.c'\)"),
        (KERNELS / "absent.c", {}, FileNotFoundError, "absent.c"),
        (KERNELS / "wave.rs", {}, ValueError, "not '.rs'. Build other languages"),
        ("", {"language": "rust"}, ValueError, "not 'rust'. Build other languages"),
        ("", {"flags": "-O2 -g"}, TypeError, r"flags=\['-O2', '-g'\]"),
        ("", {"libraries": "m"}, TypeError, r"libraries=\['m'\]"),
    ],
)
def test_bad_arguments_of_compile(source, options, error, message):
    with pytest.raises(error, match=message):
        native.compile(source, **options)


@pytest.mark.extension
def test_a_kernel_for_a_newer_abi():
    header = Path(native.include_dir(), "jaxbind/kernel.h").read_text()
    newer = re.sub(r"(#define JAXBIND_ABI_VERSION) \d+", r"\1 999", header)
    lib = native.compile(newer + constant_source(1))
    with pytest.raises(RuntimeError, match=r"newer ABI, version 999.* Upgrade jaxbind"):
        _ = lib.constant
    with pytest.raises(RuntimeError, match="built for a newer ABI: upgrade jaxbind"):
        value_of(native.kernel(ctypes.CDLL(lib._path).constant))


def test_what_is_no_function_pointer():
    for wrong in (np.sin, lambda call: 0, 12345, None, ctypes.c_void_p(8)):
        with pytest.raises(TypeError, match="takes a ctypes or cffi function pointer"):
            native.kernel(wrong)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
    with pytest.raises(ValueError, match="null pointer"):
        native.kernel(prototype())
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(native.kernel(prototype(lambda call: 0)))
    with pytest.raises(TypeError, match="must be a function or a kernel"):
        jaxbind.bind(library("wave.c"))
    with pytest.raises(ValueError, match="needs a Python function"):
        jaxbind.bind(library("wave.c").wave, out="infer")


@pytest.mark.parametrize(
    "value", [{"a": 1}, np.sin, 2**63, 2**64, "a\0b", [[1], [2, 3]], ["a"], b"ab"], ids=repr
)
def test_kwargs_that_c_cannot_read(value):
    with pytest.raises(TypeError, match="cannot read the kwarg scale="):
        jaxbind.bind(library("interface.c").affine)(1.0, scale=value)


def test_a_kwarg_that_is_too_large():
    with pytest.raises(ValueError, match=r"more than 1 MiB\. Pass it as a fixed argument"):
        jaxbind.bind(library("interface.c").affine)(1.0, weights=np.ones(2**17 + 1))


@pytest.mark.extension
@isolated
def test_failing_kernels():
    lib = library("interface.c")
    throwing = native.compile(
        "#include <stdexcept>\n"
        + source_of("standard", 'throw std::out_of_range("too far");')
        + source_of("other", "throw 3;"),
        language="c++",
    )
    failures = [
        (lib.status, {"code": -3}, "'status' failed with status -3"),
        (lib.speechless, {}, r"failed: \(no message\)"),
        (lib.garbled, {}, r"failed: \? \?\?\? é \?\?"),
        (lib.idle, {}, r"did not write output 0. A kernel must fill .* call->out\[0\]"),
        (throwing.standard, {}, r"threw a C\+\+ exception: too far"),
        (throwing.other, {}, r"threw a C\+\+ exception that is not a std::exception"),
    ]
    for kernel, kwargs, message in failures:
        op = jaxbind.bind(kernel, thread_safe=bool(kwargs))
        with pytest.raises(ERRORS_AFTER_SUCCESS, match=message):
            run(jax.vmap(lambda x, op=op, kwargs=kwargs: op(x, **kwargs)), np.ones((3, 2)))
    assert jaxbind.bind(lib.affine)(2.0, scale=2) == 4  # and the library's lock is free
