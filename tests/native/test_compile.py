"""`compile` and its cache."""

import os
import pickle
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.native import KERNELS, assert_is_wave, constant_source, value_of
from support.process import run_python
from support.requirements import require

import jaxbind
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
    assert sorted(file.suffix for file in empty_cache.iterdir())[-2:] == [".record", ".so"]
    assert len(list(empty_cache.iterdir())) == 3  # with the source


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


EXTRA = '#include "value.h"\nint extra(void) { return VALUE; }'
USES_EXTRA = "int extra(void);\n" + constant_source("extra()")


def test_the_cache_sees_the_header_of_a_source_among_the_libraries(tmp_path, monkeypatch):
    command, builds = logging_compiler(tmp_path)
    monkeypatch.setenv("CC", command)
    (tmp_path / "extra.c").write_text(EXTRA)
    for value in (1, 2, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}")
        library = native.compile(USES_EXTRA, libraries=[tmp_path / "extra.c"])
        assert value_of(library.constant) == value
    assert builds() == 2


def from_assembly(folder, value):
    (folder / "value.h").write_text(f"#define VALUE {value}")
    (folder / "data.S").write_text('#include "value.h"\n.data\n.globl datum\ndatum: .long VALUE\n')
    source = "extern int datum;\n" + constant_source("datum")
    return native.compile(source, flags=["-Wa,--noexecstack"], libraries=[folder / "data.S"])


def from_embedded_file(folder, value):
    (folder / "data.bin").write_bytes(bytes([value]))
    assembly = rf".pushsection .data\ndatum: .incbin \"{folder}/data.bin\"\n.popsection"
    source = f'__asm__("{assembly}");\nextern char datum __attribute__((visibility("hidden")));\n'
    return native.compile(source + constant_source("datum"))


def from_thin_archive(folder, value):
    (folder / "value.h").write_text(f"#define VALUE {value}")
    (folder / "extra.c").write_text(EXTRA)
    subprocess.run(["cc", "-fPIC", "-c", "extra.c"], cwd=folder, check=True)
    if not (folder / "libthin.a").exists():
        subprocess.run(["ar", "rcsT", "libthin.a", "extra.o"], cwd=folder, check=True)
    return native.compile(USES_EXTRA, libraries=[folder / "libthin.a"])


def from_response_file(folder, value):
    (folder / "value.h").write_text(f"#define VALUE {value}")
    (folder / "extra.c").write_text(EXTRA)
    (folder / "flags").write_text(f"-O1 '{folder}/extra.c'")
    return native.compile(USES_EXTRA, flags=[f"@{folder}/flags"])


def from_linker_options(folder, value):
    (folder / "options").write_text(f"--defsym=extra=number{value}")
    numbers = "int number1(void) { return 1; }\nint number2(void) { return 2; }\n"
    return native.compile(numbers + USES_EXTRA, flags=[f"-Wl,@{folder}/options"])


@pytest.mark.skipif(sys.platform != "linux", reason="uses the GNU assembler and linker")
@pytest.mark.parametrize(
    "build",
    [from_assembly, from_embedded_file, from_thin_archive, from_response_file, from_linker_options],
)
def test_a_change_that_the_preprocessor_does_not_see(build, tmp_path):
    assert [value_of(build(tmp_path, value).constant) for value in (1, 2)] == [1, 2]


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
    assert sorted(file.suffix for file in empty_cache.iterdir())[-2:] == [".record", ".so"]
    assert len(list(empty_cache.iterdir())) == 3  # with the source


def test_own_variables_win_over_the_c_librarys():
    source = "double step = 1.5;\n" + constant_source("step *= 2")
    assert value_of(native.compile(source).constant) == 3


def shared_library(folder, name, source, *flags):
    (folder / "it.c").write_text(source)
    command = ["cc", "it.c", "-shared", "-fPIC", *flags, "-o", "new.so"]
    subprocess.run(command, cwd=folder, check=True)
    return (folder / "new.so").replace(folder / f"lib{name}.so")


@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="what is preloaded must come first")
def test_a_linked_librarys_names_win_and_its_rebuild_is_noticed(tmp_path):
    source = "int step(void);\n" + constant_source("step()")
    library = shared_library(tmp_path, "steps", "int step(void) { return 7; }")
    assert value_of(native.compile(source, libraries=[library]).constant) == 7
    shared_library(tmp_path, "steps", "int step(void) { return 8; }")
    with pytest.raises(OSError, match=r"libsteps\.so' has changed since this process loaded it"):
        native.compile(source, libraries=[library])


def test_an_edited_inline_variable_is_not_the_first_builds(tmp_path):
    file = tmp_path / "k.CPP"
    for value in (1, 2):
        struct = f"struct Rule {{ static constexpr float w[2] = {{{value}, 0}}; }};\n"
        file.write_text(struct + constant_source("Rule::w[call->n_kwargs]"))
        assert value_of(native.compile(file).constant) == value


def test_headers_are_found_as_the_compiler_finds_them_in_any_directory(tmp_path, monkeypatch):
    files = {
        "src/config.h": "#define OWN 1",
        "src/features.h": "#error not the C library's",
        "src/angled.h": "#define ANGLED 100",
        "dep/config.h": "#define OWN 2",
        "dep/other.h": "#define OTHER 10",
        "src/k.c": '#include "config.h"\n#include "other.h"\n#include <angled.h>\n'
        + constant_source("OWN + OTHER + ANGLED"),
    }
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    op = jaxbind.bind(native.compile(Path("src/k.c"), flags=["-Idep"]).constant)
    pickled = pickle.dumps(op)
    monkeypatch.chdir("src")
    assert op(0.0) == pickle.loads(pickled)(0.0) == 111


def test_the_cache_sees_a_static_library_on_the_library_path(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBRARY_PATH", str(tmp_path))
    source = "int extra(void);\n" + constant_source("extra()")
    for value in (1, 2):
        (tmp_path / "extra.c").write_text(f"int extra(void) {{ return {value}; }}")
        subprocess.run(["cc", "-fPIC", "-c", "extra.c"], cwd=tmp_path, check=True)
        subprocess.run(["ar", "rcs", "libextra.a", "extra.o"], cwd=tmp_path, check=True)
        assert value_of(native.compile(source, libraries=["extra"]).constant) == value


def test_fast_math_leaves_the_process_alone(tmp_path):
    native.compile(constant_source(1), flags=["-ffast-math"])
    native.load(shared_library(tmp_path, "fast", "int nothing;", "-Ofast"))
    assert (np.array([1e-308]) / 100).view(np.int64) > 0


def test_an_unwritable_home_names_the_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    monkeypatch.delenv("JAXBIND_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    with pytest.raises(OSError, match="Set the environment variable JAXBIND_CACHE_DIR"):
        native.compile(constant_source(1))


def test_fortran_kernels():
    require("gfortran")
    library = native.compile(KERNELS / "wave.f90")
    assert_is_wave(jaxbind.bind(library.wave, jvp=library.wave_jvp, vjp=library.wave_vjp))


def test_fortran_modules_in_any_order_with_includes_and_old_module_files(tmp_path):
    require("gfortran")
    folder = tmp_path / "my model"
    folder.mkdir()
    user, module = folder / "user.f90", folder / "constants.f90"
    user.write_text("integer function answer() bind(C)\nuse constants\nanswer = value\nend")
    module.write_text("module constants\ninclude 'value.inc'\nend")
    for value in (1, 2):
        (folder / "value.inc").write_text(f"integer, parameter :: value = {value}")
        assert native.compile([user, module])._handle.answer() == value
        subprocess.run(["gfortran", "-fsyntax-only", module], cwd=folder, check=True)
        assert native.compile([user, module])._handle.answer() == value
