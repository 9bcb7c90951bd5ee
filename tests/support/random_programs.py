"""Random numerical programs in C or Fortran, each with a twin in Python."""

import random
import re

import mpmath
import numpy as np

import jaxbind

N = 5
# Lower seeds have only stencils, reductions and iterations. They stay as they are, since some of
# them show known bugs of Enzyme.
FIRST_RICH_SEED = 1000
ARRAYS, SCALARS = ("y", "a", "b"), ("s", "t")
FUNCTIONS = ("sin", "cos", "tanh", "atan", "exp", "sqrt", "log", "erf")
FORMS = (
    "sin({})",
    "tanh({})",
    "atan({})",
    "exp(-square({}))",
    "sqrt(1 + square({}))",
    "log(1.5 + cos({}))",
    "abs({} - 0.123)",
    "erf({})",
    "({} * {})",
    "({} * {})",
    "({} * {})",
    "(0.5 * ({} + {}))",
    "(0.7 * {} - 0.4 * {})",
    "({} / (1 + square({})))",
    "max({}, 0.31 + {})",
    "min({}, {} - 0.17)",
    "mix({}, {})",
)


class Program:
    """`source` and `twin` grow side by side. Expressions are written in Python's syntax.

    It is `model(u, p) -> y, total`, with the temporaries `a` and `b` and the scalars `s` and `t`.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.language = ("c", "fortran")[seed % 2]
        self.is_c = self.language == "c"
        self.is_rich = seed >= FIRST_RICH_SEED
        self.has_globals = self.is_rich and self.random.random() < 0.25
        self._lines, self._python, self._depth = [], [], 1
        self._write()

    def _text(self, expression):
        if self.is_c:
            return re.sub(r"\b(abs|max|min)\(", r"f\1(", expression)
        expression = re.sub(r"\((i \+ \d|i \+ n - 1)\) % n", r"mod(\1, n)", expression)
        return re.sub(r"\d\.\d+", r"\g<0>d0", expression).replace("[", "(").replace("]", ")")

    def _add(self, c, fortran, python):
        self._lines.append(self._text(c if self.is_c else fortran))
        self._python.append("  " * self._depth + python)

    def _set(self, place, value):
        self._add(f"{place} = {value};", f"{place} = {value}", f"{place} = {value}")

    def _block(self, c, fortran, python, body):
        self._add(c + " {", fortran, python + ":")
        self._depth += 1
        body()
        self._depth -= 1
        self._add("}", "end do" if fortran.startswith("do") else "end if", "pass")

    def _loop(self, first, last, body, step=1, i="i"):
        test = f"{i} {'<=' if step > 0 else '>='} {last}"
        self._block(
            f"for (int {i} = {first}; {test}; {i} += {step})",
            f"do {i} = {first}, {last}, {step}",
            f"for {i} in range({first}, {last} + {np.sign(step)}, {step})",
            body,
        )

    def _if(self, test, body):
        self._block(f"if ({test})", f"if ({test}) then", f"if {test}", body)

    def _expression(self, leaves, depth=2):
        if depth == 0 or self.random.random() < 0.15:
            return self.random.choice(leaves)
        form = self.random.choice(FORMS)
        return form.format(*(self._expression(leaves, depth - 1) for _ in range(form.count("{}"))))

    def _leaves(self, target, places):
        others = [f"{array}[{self.random.choice(places)}]" for array in (*ARRAYS, "u")]
        own = [f"{target}[{place}]" for place in places] * 2
        return [*own, *others, *SCALARS, "p", self.random.choice([f"{target}[0]", "a[n - 1]"])]

    def _stencil(self):
        target, is_periodic = self.random.choice(ARRAYS), self.random.random() < 0.4
        places = ["(i + n - 1) % n", "i", "(i + 1) % n"] if is_periodic else ["i - 1", "i", "i + 1"]
        leaves, ends = self._leaves(target, places), (0, "n - 1") if is_periodic else (1, "n - 2")

        def update():
            self._set(f"{target}[i]", self._expression(leaves))

        def body():
            if self.random.random() < 0.3:
                self._set("t", self.random.choice(leaves))
            update()
            if self.random.random() < 0.3:
                self._if(f"{self.random.choice(leaves)} > 0.37 * p", update)

        step = self.random.choice([1, 1, 1, -1, 2])
        self._loop(*ends[:: np.sign(step)], body, step)

    def _wrapped_product(self):
        """The kind that Enzyme's stock reverse mode gets wrong."""
        x = self.random.choice(ARRAYS)

        def body():
            inner, last = f"{x}[i + 1]", "s"
            merge = f"t = s\nif (i + 1 < n) t = {inner}"
            self._add(
                f"t = i + 1 < n ? {inner} : {last};", merge, f"t = {inner} if i + 1 < n else {last}"
            )
            self._set(f"{x}[i]", f"p * {x}[i] * t + 0.3")

        self._set("s", f"{x}[0]")
        self._loop(0, "n - 1", body)

    def _reduction(self):
        x, total = self.random.choice(ARRAYS), self.random.choice(SCALARS)
        term = self._expression(self._leaves(x, ["i"]), 1)
        step = self.random.choice(["{} + 0.2 * {}", "{} * cos({})", "max({}, 0.01 + {})"])
        self._loop(0, "n - 1", lambda: self._set(total, step.format(total, term)))

    def _whole_arrays(self):
        x, z = self.random.sample(ARRAYS, 2)
        self._add(
            *self.random.choice(
                [
                    (f"memcpy({x}, {z}, n * sizeof(double));", f"{x}(:) = {z}", f"{x}[:] = {z}"),
                    (
                        f"memmove({x} + 1, {x}, (n - 1) * sizeof(double));",
                        f"{x}(1:) = {x}(:n - 2) + 0.0",
                        f"{x}[1:] = {x}[:-1]",
                    ),
                    (
                        f"s = 0.3 * inner(n, {x}, {z});",
                        f"s = 0.3 * dot_product({x}, {z})",
                        f"s = 0.3 * fdot({x}, {z})",
                    ),
                    (
                        "{ double* c = a; a = b; b = c; }",
                        "do i = 0, n - 1\nr = a(i); a(i) = b(i); b(i) = r\nend do",
                        "a, b = b, a",
                    ),
                ]
            )
        )

    def _helper(self):
        call = "relax(n, {}, {}, {})".format(
            *self.random.sample(ARRAYS, 2), self.random.choice([*SCALARS, "p"])
        )
        self._add(f"{call};", f"call {call}", call)

    def _iteration(self):
        """Its length depends on the data."""
        x = self.random.choice(ARRAYS)

        def body():
            self._set("r", "0.4 * r")
            self._set(f"{x}[1]", f"sin({x}[1] + r * {x}[2])")

        self._set("r", f"1.1 + 2 * sin({x}[3])")
        self._block("while (r > 0.3)", "do while (r > 0.3)", "while r > 0.3", body)

    def _running(self):
        """A maximum, a selection or a quotient, whose value so far is used in each step."""
        x, m = self.random.choice(ARRAYS), self.random.choice(SCALARS)
        z = self.random.choice([*ARRAYS, "u"]) + "[i]"
        test = f"{self.random.choice(ARRAYS)}[i] > {self.random.choice([m, '0.61'])}"
        step = self.random.choice(
            [
                lambda: self._if(f"{z} > {m}", lambda: self._set(m, z)),
                lambda: self._set(m, f"min({m}, {z})"),
                lambda: self._add(
                    f"{m} = {test} ? {z} : {m};",
                    f"{m} = merge({z}, {m}, {test})",
                    f"{m} = {z} if {test} else {m}",
                ),
                lambda: self._set(m, f"{m} / (1.3 + 0.5 * sin({z}))"),
                lambda: self._set(m, f"{m} / (u[i] + 0.5)"),
            ]
        )
        use = self.random.choice([m, f"{m} * cos({x}[i])", f"0.5 * ({m} + {x}[i])"])
        self._loop(0, "n - 1", lambda: (step(), self._set(f"{x}[i]", use)))

    def _exit_if(self, test):
        self._if(test, lambda: self._add("break;", "exit", "break"))

    def _early_exit(self):
        x, z = self.random.sample(ARRAYS, 2)

        def body():
            self._set("r", f"r + square({z}[i])")
            self._exit_if("r > 1.17")
            self._set(f"{x}[i]", self._expression([*self._leaves(x, ["i"]), "r", "r"], 1))

        self._set("r", "0.1 * p")
        self._loop(0, "n - 1", body)
        self._set("t", "atan(r)")

    def _sort(self):
        x = self.random.choice(ARRAYS)

        def sink():
            self._exit_if(f"{x}[j - 1] <= {x}[j]")
            for place, value in (
                ("r", f"{x}[j]"),
                (f"{x}[j]", f"{x}[j - 1]"),
                (f"{x}[j - 1]", "r"),
            ):
                self._set(place, value)

        self._loop(1, "n - 1", lambda: self._loop("i", 1, sink, -1, "j"))

    def _adaptive_steps(self):
        x, z = self.random.sample(ARRAYS, 2)

        def accept():
            self._loop(
                0, "n - 1", lambda: self._set(f"{x}[i]", f"{x}[i] + h * sin({z}[i] - {x}[i])")
            )
            self._set("r", "r + h")

        def body():
            self._set("t", f"h * square(cos({x}[1] * {z}[2]))")
            self._if("t < 0.31", accept)
            self._set("h", "h * (0.45 + exp(-3 * t))")

        self._set("r", "0.0")
        self._set("h", "0.7 * p")
        self._block("while (r < 0.93)", "do while (r < 0.93)", "while r < 0.93", body)

    def _branch(self):
        self._if(f"{self.random.choice(ARRAYS)}[2] > 0.43 * s + 0.011", self._statement)

    def _statement(self):
        kinds = [self._stencil] * 4 + [self._wrapped_product, self._reduction, self._whole_arrays]
        kinds += [self._helper, self._iteration, self._branch]
        if self.is_rich:
            kinds += [*[self._running] * 3, self._early_exit, self._sort, self._adaptive_steps]
        self.random.choice(kinds)()

    def _write(self):
        def start():
            for array, value in zip(ARRAYS, ("u[i]", "p * u[i]", "cos(u[n - 1 - i])")):
                self._set(f"{array}[i]", value)

        def statements():
            for _ in range(self.random.randint(2, 4)):
                self._statement()

        self._loop(0, "n - 1", start)
        self._set("s", "p")
        self._set("t", "u[1]")
        self._loop(1, "steps", statements, i="k")
        self._set("r", "s * t")
        self._loop(0, "n - 1", lambda: self._set("r", "r + a[i] * sin(b[i])"))
        mix = self._expression(["x", "z"], 1).replace("mix", "max")
        relax = self._expression(["x[i - 1]", "x[i]", "z[i]", "w"])
        body = "\n".join(self._lines)
        frame = self._c if self.is_c else self._fortran
        self.source = frame(body, self._text(mix), self._text(relax))
        self.twin_source = _TWIN.format(body="\n".join(self._python), mix=mix, relax=relax)

    def _c(self, body, mix, relax):
        start, end = self.random.choice(
            [
                ("double first[n], second[n];", ""),
                ("double first[8], second[8];", ""),
                (
                    "double *first = malloc(n * sizeof(double)), *second = calloc(n, 8);",
                    "free(first), free(second);",
                ),
            ]
        )
        if self.has_globals:
            start, end = "static double first[8], second[8];", ""
        attribute = self.random.choice(["static", "__attribute__((noinline))"])
        # A function that calls itself is never inlined, and so has a tape of its own.
        recursion = "int i = n - 1; if (i > 1) relax(i, x, z, w);"
        sweep = self.random.choice(["for (int i = 1; i < n; i++)", recursion])
        return _C.format(**locals())

    def _fortran(self, body, mix, relax):
        start = self.random.choice(
            [
                "real(8) :: a(0:n - 1), b(0:n - 1)",
                "real(8), allocatable :: a(:), b(:)\nallocate(a(0:n - 1), b(0:n - 1))",
            ]
        )
        if self.has_globals:
            kept = self.random.choice(["save a, b, s", "common /work/ a, t, b"])
            start = f"real(8) :: a(0:{N - 1}), b(0:{N - 1})\n{kept}"
        bounds = self.random.choice(["0:n - 1", "0:"])
        recursion = "if (n > 2) call relax(n - 1, x, z, w)\ndo i = n - 1, n - 1"
        sweep = self.random.choice(["do i = 1, n - 1", recursion])
        text = _FORTRAN.format(**locals())
        return re.sub(r"^(.{100}[^,\n]*,)", "\\1 &\n", text, flags=re.M)

    def twin(self, x):
        """From (u, p) to (y, total), in mpmath's numbers."""
        names = {name: getattr(mpmath, name) for name in (*FUNCTIONS, "fdot")}
        exec(self.twin_source, names)
        return mpmath.matrix(names["model"](list(x)[:N], x[N], N, 2))

    def op(self):
        routine = jaxbind.native.routine(self.source, "model", language=self.language, **_ROLES)
        return jaxbind.bind(routine, autodiff="enzyme")


_ROLES = {"parameters": {"u": "in[n]", "y": "out[n]", "total": "out"}}
_C = """#include <math.h>
#include <stdlib.h>
#include <string.h>
static double square(double x) {{ return x * x; }}
{attribute} double mix(double x, double z) {{ return {mix}; }}
{attribute} void relax(int n, double* x, const double* z, double w) {{
  {sweep} x[i] = {relax};
}}
{attribute} double inner(int n, const double* x, const double* z) {{
  double sum = 0;
  for (int i = 0; i < n; i++) sum += x[i] * z[i];
  return sum;
}}
void model(int n, int steps, const double* u, double p, double* y, double* total) {{
{start}
double *a = first, *b = second, h, r, s, t;
{body}
*total = r;
{end}
}}
"""
_FORTRAN = """module programs
implicit none
contains
pure real(8) function square(x)
real(8), intent(in) :: x
square = x**2
end function
pure real(8) function mix(x, z)
real(8), intent(in) :: x, z
mix = {mix}
end function
recursive subroutine relax(n, x, z, w)
integer :: n, i
real(8) :: x({bounds}), z({bounds}), w
{sweep}
x(i) = {relax}
end do
end subroutine
subroutine model(n, steps, u, p, y, total)
integer, intent(in) :: n, steps
real(8), intent(in) :: u(0:n - 1), p
real(8), intent(out) :: y(0:n - 1), total
integer :: i, j, k
real(8) :: h, r, s, t
{start}
{body}
total = r
end subroutine
end module
"""
_TWIN = """
def square(x): return x * x
def mix(x, z): return {mix}
def relax(n, x, z, w):
  for i in range(1, n): x[i] = {relax}
def model(u, p, n, steps):
  y, a, b = [None] * n, [None] * n, [None] * n
{body}
  return [*y, r]
"""
