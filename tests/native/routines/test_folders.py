"""A folder as the source: what is found, what is built, and what its routines share."""

import json
import os
import pickle
import subprocess
import zipfile

import jax
import numpy as np
import pytest
from support.requirements import require

import jaxbind
from jaxbind.native import routine

COMPILERS = os.environ.get("JAXBIND_TEST_FC", "gfortran flang-22").split()
C_PROJECT = {
    "include/model/api.h": "double flux(double x); double scale(double x); extern double gain;",
    "src/flux.c": """#include <model/api.h>
        double plot(double), twin(double), unfinished(double);
        double flux(double x) { return scale(x) + 1; }
        double show(double x) { return plot(x); }
        double either(double x) { return twin(x); }
        double later(double x) { return unfinished(x); }""",
    "src/my scale.c": """\ufeff#include "model/api.h"\r
        #define EXPORT(name) sc##name\r
        double EXPORT(ale)(double x) { return gain * x; } /* double flux(double x) { */""",
    "src/data.c": "#define value gain\ndouble value = 3;",
    "src/set.c": "extern double gain; void set_gain(double g) { gain = g; }",
    "src/twin_a.c": "double twin(double x) { return 1; }",
    "src/twin_b.c": "double twin(double x) { return 2; }",
    "src/unfinished.c": "double unfinished(double x) { return x + ; }",
    "src/windows.c": "#include <windows.h>\nint unrelated(void) { return 0; }",
    "src/root.c": "double cbrt(double); double root(double x) { return cbrt(x); }",
    "src/local.c": "static double root(double x) { return 0; } void* used = root;",
    "tests/check.c": """double scale(double x) { return 0; } double cbrt(double x) { return 0; }
        int main(void) { return scale(1); }""",
}
FORTRAN_PROJECT = {
    "z/kinds.f90": "module kinds\ninteger, parameter :: dp = kind(1d0)\nend module",
    "a/state.F90": "module state\nuse kinds\nreal(dp) :: offset = 10\nend module",
    "a/model.f90": """module model
        use kinds
        interface
          module function cube(x)
            real(dp), intent(in) :: x
            real(dp) :: cube
          end function
        end interface
        contains
        real(dp) function total(x)
          use state
          real(dp), intent(in) :: x
          real(dp), external :: table
          total = cube(x) + offset + table(2)
        end function
        end module""",
    "a/cube.f90": "submodule (model) body\ncontains\nmodule procedure cube\ncube = x**3\nend\nend",
    "a/set.f90": """subroutine set_all(x)
        use state
        use interfaces, only: unrelated
        real(8), intent(in) :: x
        real(8) values(2), extra
        common /tab/ values
        common extra
        offset = x; values(2) = x; extra = x
        end""",
    "a/interfaces.f90": """module interfaces
        integer, parameter :: unrelated = 0
        interface
          subroutine set_all(x)
            real(8), intent(in) :: x
          end subroutine
        end interface
        end module""",
    "inc/tab.inc": "      DOUBLE PRECISION VALUES(2), EXTRA\n      COMMON /TAB/ VALUES // EXTRA\n",
    "old/TABLE.F": """C     SUBROUTINE SET_ALL(X)
      DOUBLE PRECISION FUNCTION
     &   TABLE(I)
      INCLUDE 'tab.inc'
      TABLE = VALUES(I) + EXTRA
      END
""",
    "old/init.f": """      BLOCK DATA
      DOUBLE PRECISION VALUES(2)
      COMMON /TAB/ VALUES
      DATA VALUES /100D0, 200D0/
      END
""",
    "app/main.f90": "program demo\nuse plotting\nend",
}


def project(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


@pytest.fixture(scope="module")
def c_project(tmp_path_factory):
    return project(tmp_path_factory.mktemp("c project"), C_PROJECT)


def test_only_what_is_reached_is_built_and_globals_are_shared(c_project):
    scale = routine(c_project, "scale")
    built = {os.path.basename(unit.path) for unit in scale.project.sources.units}
    assert built == {"my scale.c", "data.c"}
    flux = routine(c_project, "flux")
    assert (scale(2.0), flux(2.0)) == (6, 7)
    routine(c_project, "set_gain")(5.0)
    assert (scale(2.0), jax.jit(jaxbind.bind(flux))(2.0)) == (10, 11)
    assert pickle.loads(pickle.dumps(flux))(2.0) == 11


def test_a_static_function_or_a_test_program_hides_no_definition(c_project):
    assert routine(c_project, "root")(8.0) == 2


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("show", ValueError, "`show` in flux.c refers to `plot`, which is not defined"),
        ("either", ValueError, r"`twin` in both .*twin_a\.c and .*twin_b\.c"),
        ("twin", ValueError, r"'twin' in both .*twin_a\.c and .*twin_b\.c"),
        ("later", RuntimeError, r"(?s)unfinished\.c:1.*`later` in flux.c refers to it"),
        ("absent", ValueError, "no file in .* defines it"),
    ],
)
def test_an_obstacle_that_is_reached_is_named(c_project, name, error, message):
    with pytest.raises(error, match=message):
        routine(c_project, name)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_modules_common_blocks_and_block_data(compiler, tmp_path, monkeypatch):
    require(compiler)
    monkeypatch.setenv("FC", compiler)
    folder = project(tmp_path, FORTRAN_PROJECT)
    total = routine(folder, "TOTAL")
    assert total(2.0) == 8 + 10 + 200
    routine(folder, "set_all")(1.0)
    assert total(2.0) == 8 + 1 + 1 + 1


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_module_file_of_an_earlier_build_is_never_used(compiler, tmp_path, monkeypatch):
    require(compiler)
    monkeypatch.setenv("FC", compiler)
    constants = "module constants\ninteger, parameter :: k = {}\nend module"
    user = "integer function f(n)\nuse constants\nintent(in) n\nf = k * n\nend"
    project(tmp_path, {"constants.f90": constants.format(1), "f.f90": user})
    subprocess.run([compiler, "-fsyntax-only", "constants.f90"], cwd=tmp_path, check=True)
    assert routine(project(tmp_path, {"constants.f90": constants.format(2)}), "f")(n=1) == 2
    with pytest.raises(RuntimeError, match=r"constants\.f90:2"):
        routine(project(tmp_path, {"constants.f90": constants.format("+")}), "f")


def test_flags_come_from_compile_commands_and_an_edit_is_seen(tmp_path):
    files = {"a.c": '#include "k.h"\ndouble f(double x) { return K * x + SHIFT; }'}
    files |= {"one/k.h": "#define K 2", "two/k.h": "#define K 3", "old.c": "double f(double x) {}"}
    command = "cc -DSHIFT=1 -I../two -Werror -fvisibility=hidden -o a.o -c ../a.c"
    entry = {"directory": str(tmp_path / "build"), "command": command, "file": "../a.c"}
    project(tmp_path, files | {"build/compile_commands.json": json.dumps([entry])})
    assert routine(tmp_path, "f")(1.0) == 4
    project(tmp_path, {"two/k.h": "#define K 30"})
    assert routine(tmp_path, "f")(1.0) == 31


def test_an_inline_functions_variable_exists_once(tmp_path):
    files = {"state.h": "namespace m { inline double& level() { static double x = 1; return x; } }"}
    files["get.cpp"] = (
        '#include "state.h"\nnamespace m { double get(double x) { return level(); } }'
    )
    files["put.cpp"] = '#include "state.h"\nvoid put(double x) { m::level() = x; }'
    get = routine(project(tmp_path, files), "m::get")
    routine(tmp_path, "put")(4.0)
    assert get(0.0) == 4


def test_initialisers_that_nothing_refers_to_are_built(tmp_path):
    files = {"f.c": "double a, b; double f(double x) { return a + b + x; }"}
    files["a.c"] = (
        "extern double a; __attribute__((constructor)) static void set(void) { a += 10; }"
    )
    files["b.cpp"] = 'extern "C" double b; static struct Setter { Setter() { b += 200; } } setter;'
    files["user.cpp"] = 'extern "C" double b; double k = 2; double user() { return b * k; }'
    f = routine(project(tmp_path, files), "f")
    assert f(1.0) == 211 and len(f.project.sources.units) == 3


def test_a_bundle_has_one_library_for_the_folder(tmp_path):
    folder = project(tmp_path / "sources", C_PROJECT)
    scale, flux = (jaxbind.bind(routine(folder, name)) for name in ("scale", "flux"))
    jaxbind.export(lambda x: flux(scale(x)), np.float64(1), path=tmp_path / "b")
    with zipfile.ZipFile(tmp_path / "b") as bundle:
        first, second = json.loads(bundle.read("manifest.json"))["kernels"]
        assert first["library"] == second["library"]
        library = jaxbind.native.load(bundle.extract(first["library"], tmp_path))
    assert jaxbind.bind(getattr(library, second["symbol"]))(2.0) == 7


def test_an_undefined_symbol_in_a_file_matters_only_if_it_is_reached(tmp_path):
    source = """subroutine twice(x, y)
      real(8), intent(in) :: x
      real(8), intent(out) :: y
      y = 2 * x
    end
    subroutine draw(n)
      call plot(n)
    end"""
    options = {"language": "fortran", "flags": ["-J", tmp_path, "-fvisibility=hidden"]}
    assert routine(source, "twice", **options)(2.0) == 4
    with pytest.raises(ValueError, match=r"`draw_` in .* refers to `plot_`, which is not defined"):
        routine(source, "draw", parameters={"n": "in"}, **options)
    with pytest.raises(ValueError, match="nothing defines its symbol `nowhere`"):
        routine("double nowhere(double x);", "nowhere")


def test_old_fortran_compiles_or_the_error_names_the_flag(tmp_path):
    text = """      REAL FUNCTION FIRST(N)
      COMPLEX Z(2)
      REAL W(4)
      INTEGER TITLE
      DATA Z /(1, 2), (3, 4)/
      DO 10 I = 1, 2
      DO 10 J = 1, 2
   10 CALL COPY(Z, W)
      FIRST = W(N)
      END
      SUBROUTINE COPY(A, B)
      REAL A(4), B(4)
      B = A
      END
"""
    project(tmp_path, {"a/old.f": text, "b/old.f": text.replace("/\n", "/\n      TITLE = 'A'\n")})
    assert routine(tmp_path / "a", "first")(n=3) == 3
    with pytest.raises(RuntimeError, match=r'flags=\["-fdec-char-conversions"\]') as caught:
        routine(tmp_path / "b", "first")
    assert "Warning" not in str(caught.value)


def test_a_weak_default_is_not_taken_in_place_of_a_definition(tmp_path):
    default = "__attribute__((weak)) double source(double x) { return 0; }"
    (tmp_path / "model.c").write_text(default + "double f(double x) { return source(x); }")
    assert routine(tmp_path, "f")(1.0) == 0
    (tmp_path / "user.c").write_text("double source(double x) { return 2 * x; }")
    with pytest.raises(ValueError, match=r"`source` in both.*list of the files"):
        routine(tmp_path, "f")


def test_code_after_column_72_is_not_dropped_in_silence(tmp_path):
    file, lines = tmp_path / "f.f", ["      FUNCTION F(X)", "      F = X", "      END"]
    file.write_text(f"{lines[0]}\n{lines[1]:72}+ 100*X\n{lines[2]}\n")
    for source in (file, tmp_path):
        with pytest.raises(ValueError, match=r"f\.f:2 has text after column 72"):
            routine(source, "f")
    assert routine(file, "f", flags=["-ffixed-line-length-none"])(1.0) == 101
    file.write_text("".join(f"{line:72}FUN{i:05}\n" for i, line in enumerate(lines)))
    assert routine(file, "f")(1.0) == 1
