"""Generates the tests around a routine's run. protection.h has what they call.

Every call protects what has the role "in": the routine gets a copy, which is compared afterwards,
unless the compiler shows that it is never written. The first call with some extents and static
integers also puts each array between guard bands, and compares every input.
"""

from ..declaration import RETURN, STRING, Answer, Parameter
from ..interface import Interface


def may_be_written(parameter: Parameter) -> bool:
    return not parameter.by_value and parameter.access.writes is not Answer.NO


def is_compared(parameter: Parameter) -> bool:
    """Whether `invoke` must compare its own copy of a single value after the call."""
    is_single = not parameter.extents and parameter.dtype != STRING
    return is_single and parameter.role in ("in", None) and may_be_written(parameter)


def comparison(parameter: Parameter, copy: str) -> tuple[str, str]:
    """The statements of `invoke` before and after the call, for the C variable `copy`."""
    differs = f"__builtin_memcmp({copy}_was, &{copy}, sizeof {copy})"
    return (
        f"char {copy}_was[sizeof {copy}]; __builtin_memcpy({copy}_was, &{copy}, sizeof {copy});",
        f'if ({differs}) overwritten = "{parameter.name}";',
    )


class Protection:
    """The lines that go around the run, in a kernel whose pointers `p` are set up."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._banded = {
            k: var
            for k, var in enumerate(interface.variables)
            # Of these single values, `invoke` hands over a copy of its own.
            if var.extents or not (var.role in ("in", "status") or var.name == RETURN or var.field)
        }
        self._inputs = [k for k, var in self._banded.items() if var.role == "in"]
        self._marked = [
            k
            for k, var in self._banded.items()
            if var.name in interface.inferred_outputs and var.extents and var.storage.itemsize >= 4
        ]
        self._is_retained = any(
            interface.must_outlast_call(each)
            for each in interface.parameters.values()
            if each.extents or each.dtype == STRING
        )
        self._compares = any(map(is_compared, interface.parameters.values()))

    def before(self) -> list[str]:
        interface, lines = self._interface, ["overwritten = 0;"] * self._compares
        for k, name in enumerate(interface.strings, len(interface.variables)):
            # Fortran's part of `invoke` makes a copy of each string anyway.
            if may_be_written(interface.parameters[name]) and not interface.declaration.is_fortran:
                lines.append(f'p[{k}] = copy_of(&state, "{name}", p[{k}], strlen(p[{k}]) + 1);')
        for k, var in self._banded.items():
            count = "state.count" if var in (*interface.inputs, *interface.outputs) else "1"
            lines.append(f"void* const given{k} = p[{k}];")
            lines.append(f"const size_t bytes{k} = {count} * elements(var{k}) * var{k}.item_size;")
        first = [f"p[{k}] = between_bands({self._about(k, 'given')});" for k in self._banded]
        first += [f"if (p[{k}]) mark(p[{k}], bytes{k});" for k in self._marked]
        later = [
            f"p[{k}] = copy_of({self._about(k, 'given')});"
            for k in self._inputs
            if may_be_written(interface.parameters[interface.variables[k].name])
        ]
        return [
            *lines,
            "const uint64_t signature = signature_of(v, sizeof v / sizeof *v);",
            f"const int is_first = {'!has_passed(signature)' if self._banded else 0};",
            *_if_first(first),
            f"if (!is_first) {{ {' '.join(later)} }}",
        ]

    def after_run(self) -> list[str]:
        """These come before the statuses are read, since an overrun may be why one is set."""
        tests = [f"require_intact_bands({self._about(k)});" for k in self._banded]
        return [*_if_first(tests), "if (state.failed) return 1;"]

    def after_success(self) -> list[str]:
        lines = [
            f"require_unchanged(&state, var{k}.name, p[{k}], given{k}, bytes{k});"
            for k in self._inputs
        ]
        if self._compares:  # a routine that is called in a callback must leave no name behind
            lines.append("if (overwritten) fail_as_written(&state, overwritten), overwritten = 0;")
        first = ["int is_tested = 1;"]
        first += [
            f"is_tested &= is_filled({self._about(k)}, var{k}.item_size);" for k in self._marked
        ]
        first += [
            f"if (bytes{k}) memcpy(given{k}, p[{k}], bytes{k}); p[{k}] = given{k};"
            for k, var in self._banded.items()
            if var in self._interface.outputs
        ]
        first.append("if (is_tested && !state.failed) record_pass(signature);")
        return [*lines, *_if_first(first)]

    def at_end(self) -> list[str]:
        total = " + ".join(["0", *(f"bytes{k}" for k in self._banded)])
        return [f"retain(&state, {total});"] * self._is_retained

    def _about(self, k: int, pointer: str = "") -> str:
        return f"&state, var{k}.name, {f'{pointer}{k}' if pointer else f'p[{k}]'}, bytes{k}"


def _if_first(lines: list[str]) -> list[str]:
    return ["if (__builtin_expect(is_first, 0)) {", *(f"  {line}" for line in lines), "}"]
