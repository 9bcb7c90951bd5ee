"""Sketches the C or C++ function that users would write around one that is out of scope."""

import re
from typing import Any

from .c_types import parameter


def sketch(cursor: Any, name: str) -> str:
    """It takes the parameters that are in scope, and leaves it to the user to make the others."""
    children = list(cursor.get_children())
    is_template = "TEMPLATE" in cursor.kind.name + cursor.semantic_parent.kind.name
    generic = [
        each.spelling
        for each in (*children, *(cursor.semantic_parent.get_children() if is_template else ()))
        if each._kind_id == type(cursor.kind).TEMPLATE_TYPE_PARAMETER.value
    ]

    def concrete(type_: Any) -> str:
        return re.sub(r"\w+", lambda w: "double" if w[0] in generic else w[0], type_.spelling)

    kept, made, arguments = [], [], []
    own = [each for each in children if each._kind_id == type(cursor.kind).PARM_DECL.value]
    for i, each in enumerate(own):
        arguments.append(each.spelling or f"arg{i}")
        # A name goes inside the brackets of a function pointer, and before those of an array.
        text = re.sub(r"(?<=\(\*)|\s*(?=\[)|$", f" {arguments[-1]}", concrete(each.type), count=1)
        found = None if is_template else parameter("", each.type, each)
        if found and (found.refusal or any(field.refusal for field in found.fields)):
            made.append(f"{text.replace('&', '')} = /* make it */;")
        else:
            kept.append(text)
    scope, _, bare = name.rpartition("::")
    types = f"<{', '.join(['double'] * len(generic))}>"
    if cursor.semantic_parent.kind.name == "CLASS_TEMPLATE":
        scope += types
    target = f"{scope}::{bare}".removeprefix("::") + types * (
        cursor.kind.name == "FUNCTION_TEMPLATE"
    )
    if cursor.kind.name == "CXX_METHOD" and not cursor.is_static_method():
        made, target = [f"{scope} object{{/* its arguments */}};", *made], f"object.{bare}"
    result, call = concrete(cursor.result_type), f"{target}({', '.join(arguments)});"
    lines = [*made, call if result == "void" else f"{result} result = {call}"]
    lines += ["/* free what was made */"] * any(
        "*" in each.partition("=")[0] for each in made if "=" in each
    )
    lines += ["return result;"] * (result != "void")
    body = "".join(f"  {line}\n" for line in lines)
    return f"{result} call_{bare}({', '.join(kept)}) {{\n{body}}}"
