"""`compile` and its cache."""

import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.native import constant_source, value_of
from support.process import run_python

from jaxbind import native


def logging_compiler(folder, compiler="cc"):
    """A compiler with a space in its path, and the file in which it notes each build."""
    script, log = folder / "my compiler", folder / "log"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *-shared*) echo >> {shlex.quote(str(log))};; esac\n'
        f'exec {compiler} "$@"\n'
    )
    script.chmod(0o755)
    log.touch()
    return shlex.quote(str(script)), lambda: len(log.read_text())


@pytest.mark.parametrize(("variable", "language"), [("CC", "c"), ("CXX", "c++")])
def test_the_named_compiler_builds_once(variable, language, tmp_path, monkeypatch, empty_cache):
    command, builds = logging_compiler(tmp_path, "cc" if language == "c" else "c++")
    monkeypatch.setenv(variable, f"{command} -DVALUE=5")
    for _ in range(2):
        assert value_of(native.compile(constant_source("VALUE"), language=language).constant) == 5
    assert builds() == 1
    assert [file.suffix for file in empty_cache.iterdir()] == [".so"]


def test_the_cache_sees_flags_headers_and_static_libraries(tmp_path):
    folder = tmp_path / "it's a $(folder), \\ too"
    folder.mkdir()
    file = folder / "mine.c"
    file.write_text(
        '\ufeff#include "mine.h"\nint extra(void);\n' + constant_source("A + B + extra()"), "utf-8"
    )

    def built(a, b, extra):
        (folder / "mine.h").write_text(f"#define A {a}")
        (folder / "extra.c").write_text(f"int extra(void) {{ return {extra}; }}")
        subprocess.run(["cc", "-fPIC", "-c", "extra.c"], cwd=folder, check=True)
        subprocess.run(["ar", "rcs", "libextra.a", "extra.o"], cwd=folder, check=True)
        flags = [f"-DB={b}", "-L", folder]
        return value_of(native.compile(file, flags=flags, libraries=["extra"]).constant)

    for parts in [(1, 10, 100), (2, 10, 100), (2, 20, 100), (2, 20, 200)]:
        assert built(*parts) == sum(parts)


@pytest.mark.parametrize("by_path", [False, True])
def test_a_linked_shared_library_is_found_when_loading(by_path, tmp_path):
    name = f"dependency{by_path:d}"
    (tmp_path / "it.c").write_text(f"int {name}(void) {{ return 7; }}")
    flags = ["-shared", "-fPIC", f"-Wl,-soname,lib{name}.so", "-o", f"lib{name}.so"]
    subprocess.run(["cc", "it.c", *flags], cwd=tmp_path, check=True)
    options = {"flags": [f"-L{tmp_path}"], "libraries": [name]}
    if by_path:
        options = {"libraries": [tmp_path / f"lib{name}.so"]}
    source = f"int {name}(void);\n" + constant_source(f"{name}()")
    assert value_of(native.compile(source, **options).constant) == 7


def test_own_functions_win_over_the_c_librarys():
    source = "int getpid(void) { return -4; }\n" + constant_source("getpid()")
    assert value_of(native.compile(source, flags=["-O0"]).constant) == -4


def test_racing_processes_share_one_build(tmp_path, empty_cache):
    # Each build waits until all have begun.
    script, arrivals = tmp_path / "cc", tmp_path / "arrivals"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *-shared*) echo >> "{arrivals}"\n'
        f'  while [ "$(wc -l < "{arrivals}")" -lt 3 ]; do sleep 0.01; done;; esac\nexec cc "$@"\n'
    )
    script.chmod(0o755)
    source = "int answer(void) { return 42; }"
    code = f"import jaxbind; print(jaxbind.native.compile({source!r})._handle.answer())"
    env = {"CC": shlex.quote(str(script))}
    with ThreadPoolExecutor(3) as pool:
        printed = list(pool.map(lambda _: run_python("-c", code, env=env).stdout, range(3)))
    assert printed == ["42\n"] * 3
    assert [file.suffix for file in empty_cache.iterdir()] == [".so"]
