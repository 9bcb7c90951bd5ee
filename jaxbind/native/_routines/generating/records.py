"""Generates the C structs and C++ containers that a routine gets, and what copies them."""

from ..declaration import STRUCT, Parameter
from ..interface import Interface
from .c_names import c_type, extent_offsets

CPP_PRELUDE = """#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <vector>
#if __cplusplus >= 202002L
#include <span>
#endif
typedef bool _Bool;
template <typename T>
static void copy_out(const std::vector<T>& from, T* to, size_t size, const std::string& name) {
  if (from.size() != size)
    throw std::length_error(name + " has " + std::to_string(from.size()) +
                            " elements after the call, but its extent is " + std::to_string(size));
  std::copy(from.begin(), from.end(), to);
}"""


def has_container(parameter: Parameter) -> bool:
    return bool(parameter.container) or any(map(has_container, parameter.fields))


def type_of(parameter: Parameter, name: str, definitions: list[str]) -> str:
    """A type with the layout of the routine's own. Its definition, as `name`, joins the others."""
    if parameter.container:
        size = (parameter.extents or ())[0]
        fixed = "" if parameter.is_assumed_shape else f", {size}"
        return f"std::{parameter.container}<{c_type(parameter.dtype)}{fixed}>"
    if parameter.dtype != STRUCT:
        return c_type(parameter.dtype)
    members = []
    for k, field in enumerate(parameter.fields):
        if field.is_pointer:
            members.append(f"void* f{k};")
        else:
            sizes = "".join(f"[{size}]" for size in field.extents or () if not field.container)
            members.append(f"{type_of(field, f'{name}_{k}', definitions)} f{k}{sizes};")
    definitions.append(f"struct {name} {{ {' '.join(members)} }};")
    return f"struct {name}"


def copies(
    interface: Interface, parameter: Parameter, kind: str, own: str
) -> tuple[list[str], list[str]]:
    """The statements that make the variable `own` before the call, and those that read it after."""
    before, after = [f"{kind} {own} = {{}};"], []
    for k, (var, offset) in enumerate(zip(interface.variables, extent_offsets(interface))):
        if var.name != parameter.name:
            continue
        place, leaf = own, parameter
        for name in filter(None, var.field.split(".")):
            index = [each.name for each in leaf.fields].index(name)
            place, leaf = f"{place}.f{index}", leaf.fields[index]
        if leaf.container == "span":
            return [f"{kind} {own}(s{k}, v[{offset}]);"], []
        if leaf.container == "vector":
            before.append(f"{place}.assign(s{k}, s{k} + v[{offset}]);")
            storing = f'copy_out({place}, s{k}, v[{offset}], "{var.path}");'
        else:
            if var.role in ("in", "inout"):
                before.append(f"__builtin_memcpy(&{place}, s{k}, sizeof {place});")
            storing = f"__builtin_memcpy(s{k}, &{place}, sizeof {place});"
        after += [storing] * (var.role in ("out", "inout"))
    return before, after
