"""A pointer to a struct binds as one struct, unless the routine may take it for an array."""

import numpy as np
import pytest
from support.requirements import require

from jaxbind import native

SOURCE = """
#include <stdlib.h>
#include <string.h>
typedef struct { double x, y; } V;
typedef struct { double scale; V corner; double a[4]; } Box;
#define EACH for (int i = 0; i < n; i++)
#define APART __attribute__((noinline))

double indexed(const V* v, int n) { double s = 0; EACH s += v[i].x; return s; }
double stepped(const V* v, int n) { double s = 0; while (n--) s += v++->y; return s; }
double second(const V* v) { return v[1].x - v->x; }
double as_numbers(const V* v) { return ((const double*)v)[3]; }
double written(V* v, int n) { EACH v[i].x = i; return 0; }
APART double norm(const V* v) { return v->x * v->x + v->y * v->y; }
double each_passed(const V* v, int n) { double s = 0; EACH s += norm(v + i); return s; }
double other_file(const V*, int);
double passed_on(const V* v, int k) { return other_file(v, k); }
double copied(const V* v, int n) {
  V* w = malloc(n * sizeof *w); memcpy(w, v, n * sizeof *w); return other_file(w, n); }

APART double total(const double* p, const double* end) {
  double s = 0; while (p != end) s += *p++; return s; }
double single(const Box* v, int n) {
  const V corner = v->corner;
  double s = total(v->a, v->a + 4) + norm(&v->corner) + norm(&corner);
  EACH s += v->a[i];
  return v[0].scale * s;
}
"""
OTHER = """typedef struct { double x, y; } V;
double other_file(const V* v, int k) { return v[k].y; }"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("structs") / name for name in ("first.c", "other.c")]
    for path, text in zip(paths, (SOURCE, OTHER)):
        path.write_text(text)
    return paths


@pytest.fixture(params=[None, "clang-22"])
def routine(request, monkeypatch, files):
    if request.param:
        require(request.param)
        monkeypatch.setenv("CC", request.param)
    return lambda name, **roles: native.routine(files, name, parameters=roles)


@pytest.mark.parametrize(
    "name", ["indexed", "stepped", "second", "as_numbers", "written", "each_passed", "passed_on"]
)
def test_an_array_of_structs_is_refused(routine, name):
    for roles in ({}, {"v": "inout"}):
        with pytest.raises(ValueError, match=r"'v' is an array of structs.*array for each field"):
            routine(name, **roles)


def test_a_count_beside_it_is_asked_about_if_the_code_does_not_tell(routine):
    with pytest.raises(ValueError, match=r"may point to n structs.*\"v\": \"in\""):
        routine("copied")


def test_one_struct_with_an_array_in_it(routine):
    box = {"scale": 2.0, "corner": {"x": 1.0, "y": 2.0}, "a": np.arange(1.0, 5)}
    assert routine("single")(box, n=2) == 2 * (10 + 5 + 5 + 3)


def test_a_built_library_needs_the_users_word_beside_a_count(tmp_path):
    header = "struct P { double a; }; double f(const struct P* p, int n);"
    built = native.compile(header + "double f(const struct P* p, int n) { return n * p->a; }")
    with pytest.raises(ValueError, match="may point to n structs"):
        native.routine(header, "f", libraries=[built._path])
    bound = native.routine(header, "f", libraries=[built._path], parameters={"p": "in"})
    assert bound({"a": 2.0}, n=3) == 6
