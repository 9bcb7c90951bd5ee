"""A lexical scan, which tells what a source file may define without compiling it.

It only picks the files that are worth compiling. Their object files then show what they define.
"""

import dataclasses
import re

_INCLUDE = re.compile(r"""^[ \t]*#?[ \t]*include[ \t]*(["'<])([^"'>\n]+)""", re.M | re.I)
_NAME = re.compile(r"[A-Za-z_][\w$]*")


@dataclasses.dataclass
class Scan:
    """What one file holds. Fortran's names are in lower case.

    Attributes:
        defines: The global functions and variables that it plainly defines. A Fortran module is
            listed as "module NAME".
        may_define: Names that only the compiler can confirm, such as that of a procedure that may
            be internal. A submodule's parent is listed as "submodule NAME", and what a macro makes
            a function's name of as "macro NAME".
        renamings: Each macro that stands for another name, with that name.
        uses: The Fortran modules that it needs.
        specifics: The external procedures that its generic interfaces name.
        includes: Each file that it includes, and whether the name is in angle brackets.
        commons: The variables of each COMMON block. Blank COMMON has the name "".
        initialised: The names that its DATA statements or its declarations give a value.
        has_block_data: It has BLOCK DATA, or may give any variable a value through EQUIVALENCE.
        used_at_load: The names that its C constructors or C++ static objects may use.
        has_main: It has a main program.
    """

    defines: set[str] = dataclasses.field(default_factory=set)
    may_define: set[str] = dataclasses.field(default_factory=set)
    renamings: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    uses: set[str] = dataclasses.field(default_factory=set)
    specifics: set[str] = dataclasses.field(default_factory=set)
    includes: list[tuple[str, bool]] = dataclasses.field(default_factory=list)
    commons: dict[str, set[str]] = dataclasses.field(default_factory=dict)
    initialised: set[str] = dataclasses.field(default_factory=set)
    used_at_load: set[str] = dataclasses.field(default_factory=set)
    has_block_data: bool = False
    has_main: bool = False


def scan(content: bytes, is_fortran: bool, is_fixed_form: bool) -> Scan:
    text = content.removeprefix(b"\xef\xbb\xbf").decode("latin-1").replace("\r\n", "\n")
    found = _scan_fortran(text, is_fixed_form) if is_fortran else _scan_c(text)
    found.includes = [(name, mark == "<") for mark, name in _INCLUDE.findall(text)]
    return found


_STATEMENT = re.compile(
    r"""^[ \t\d]*(?:
      (?P<end_interface>end[ \t]*interface)\b
    | (?:abstract[ \t]+)?interface\b(?P<interface>[^=\n]*|.*\))$
    | module[ \t]+(?P<module>\w+)[ \t]*$
    | submodule[ \t]*\((?P<submodule>[\w: \t]+\)[ \t]*\w+)
    | use\b(?:[ \t]*,[ \t]*non_intrinsic)?[ \t:]+(?P<use>\w+)
    | (?P<program>program)[ \t]+\w
    | (?P<contains>contains)[ \t]*$
    | (?P<block_data>block[ \t]*data)\b
    | common\b(?P<common>[^=\n]*)$
    | data\b(?P<data>.*/.*)
    | (?P<equivalence>equivalence)\b
    | (?!end)(?:[\w(),=* \t]*[ \t)])?(?:subroutine|function|entry)[ \t]+(?P<procedure>[\w$]+)
    | (?:real|integer|double|complex|logical|character)(?P<declaration>.*[/=].*)
    )""",
    re.M | re.X,
)


def _scan_fortran(text: str, is_fixed_form: bool) -> Scan:
    labels = re.findall(r"""bind\s*\(\s*c\s*,\s*name\s*=\s*["'](\w+)""", text, re.I)
    found, text = Scan(may_define=set(labels)), re.sub(r"!.*", "", text.lower())
    if is_fixed_form:
        text = re.sub(r"^[c*].*\n?|(?<=^.{72})\w*\d[ \t]*$", "", text, flags=re.M)
        text = re.sub(r"\n(?:[ \t]*\n)*(?: {5}[^ 0\n]|\t[1-9])", " ", text)
    text = re.sub(r"&\s*\n\s*&?", " ", text).replace(";", "\n")
    interfaces: list[str] = []
    has_equivalence = has_data = False
    is_nested = False  # from the first module or `contains` on, a procedure may have no symbol
    for statement in _STATEMENT.finditer(text):
        kind = statement.lastgroup or ""
        value = statement[kind].strip()
        is_nested |= kind in ("module", "submodule", "contains")
        match kind:
            case "interface":
                interfaces.append(value)
                found.may_define.add(value)
            case "end_interface":
                interfaces = interfaces[:-1]
            case "module":
                found.defines.add(f"module {value}")
            case "submodule":
                parents, name = "".join(value.split()).split(")")
                module = parents.partition(":")[0]
                found.uses |= {module, parents}
                found.defines.add(f"module {module}:{name}")
                found.may_define.add(f"submodule {module}")
            case "use":
                found.uses.add(value)
            case "program":
                found.has_main = True
            case "block_data":
                found.has_block_data = True
            case "common":
                parts = ["", *value.split("/")]
                for block, variables in zip(parts[::2], parts[1::2]):
                    if names := _NAME.findall(variables):
                        found.commons.setdefault(block.strip(), set()).update(names)
            case "equivalence":
                has_equivalence = True
            case "declaration":
                found.initialised.update(re.findall(r"(\w+)\s*(?:\([^()]*\))?\s*[/=]", value))
            case "data":
                has_data = True
                found.initialised.update(_NAME.findall(" ".join(value.split("/")[::2])))
            case "procedure" if not interfaces:
                (found.may_define if is_nested else found.defines).add(value)
            case "procedure" if re.search(r"\bmodule\b", statement[0]):
                found.may_define.add(value)  # a submodule has its body
            case "procedure" if len(interfaces) == 1 and interfaces[0]:
                found.specifics.add(value)
    found.has_block_data |= has_equivalence and has_data
    return found


_COMMENT_OR_STRING = re.compile(
    r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S
)
_DIRECTIVE_OR_DELIMITER = re.compile(r"#[ \t]*(\w*)(?:.*\\\n)*.*|[{};]")
_MACRO_ARGUMENT = re.compile(r"\(\s*(\w+)[\w\s,]*\)\s*\(")  # as in PREFIXED(name)(double x)
_RENAMING = re.compile(r"#[ \t]*define[ \t]+(\w+)[ \t]+([A-Za-z_]\w*)[ \t]*$", re.M)
_SCOPE = re.compile(r"\bnamespace\b[^()]*$|\bextern\s*$|\b(struct|class)\b[^()=]*$")


def _scan_c(text: str) -> Scan:
    text, found = _COMMENT_OR_STRING.sub(" ", text), Scan()
    found.renamings = _RENAMING.findall(text)
    depth, start, head = 0, 0, ""  # `depth` counts the open braces of bodies and initialisers
    classes: list[bool] = []  # for each open scope, whether it is a class and not a namespace
    class_name, in_initialisers = "", set[str]()  # the latest class, and what variables are made of
    conditions: list[tuple[int, list[bool]]] = []
    for token in _DIRECTIVE_OR_DELIMITER.finditer(text):
        if not depth:
            head += text[start : token.start()]
        start = token.end()
        if (directive := token[1]) is not None:
            # Both branches of an #if may open a brace, which is then closed only once.
            if directive.startswith("if"):
                conditions.append((depth, classes))
            elif directive.startswith("el") and conditions:
                depth, classes = conditions[-1]
            elif directive == "endif":
                conditions = conditions[:-1]
            continue
        if depth:
            depth += {"{": 1, "}": -1, ";": 0}[token[0]]
        elif token[0] == "}":
            head, classes = f"{class_name} " * any(classes[-1:]), classes[:-1]
            continue
        elif token[0] == "{" and (scope := _SCOPE.search(head)):
            classes = [*classes, bool(scope[1])]
            class_name = "".join(_NAME.findall(scope[0])[1:2])
        else:
            depth = int(token[0] == "{")
            if not any(classes) and not re.search(r"\b(typedef|using|extern)\b", head):
                in_initialisers.update(_names_in_initialiser(head))
            if depth or not any(classes):
                _note_c_declaration(found, head, has_body=bool(depth), is_member=any(classes))
        head = ""
    # If an initialiser runs this file's own code, that may use anything in the file.
    functions = found.defines | (found.may_define & set(re.findall(r"(\w+)\s*\(", text)))
    is_open = in_initialisers & functions or re.search(
        r"__attribute__\s*\(\(\s*_*constructor", text
    )
    found.used_at_load = set(_NAME.findall(text)) if is_open else in_initialisers
    return found


def _names_in_initialiser(head: str) -> list[str]:
    """The functions and constructors that may run if `head` declares a C++ variable."""
    if variable := re.fullmatch(r"[^(]*?(\w+)\s+\w+\s*(\(\s*[\d,].*)?", head, re.S):
        return [variable[1]]
    declared, _, value = head.partition("=")
    return re.findall(r"(\w+)\s*\(", value) if "(" not in declared else []


def _note_c_declaration(found: Scan, head: str, has_body: bool, is_member: bool) -> None:
    """`head` is the text of a declaration outside any function, up to its `{` or `;`."""
    if re.search(r"\btypedef\b", head):
        return
    calls = re.findall(r"(\w+)\s*\(", head)
    if not calls or "=" in head.partition("(")[0].replace("operator", "(").partition("(")[0]:
        if "=" in head or not re.search(r"\bextern\b", head):
            found.may_define.update(re.findall(r"(\w+)\s*(?=[\[=,]|$)", head))
        return
    found.may_define.update(re.findall(r"^[^(]*\(\s*\*\s*(\w+)", head))  # a function pointer
    # In the old style, the types of the parameters follow their list, each with a semicolon.
    is_old_style = re.search(r"\([\w\s,]+\)\s*[a-z]\w*[\s*]+\w", head)
    if not (has_body or is_old_style):
        return
    found.has_main |= "main" in calls
    is_plain = len(calls) == 1 and not re.search(r"\b(static|inline|template)\b|::|\)\s*\(", head)
    if is_plain and has_body and not is_member:
        found.defines.add(calls[0])
    else:
        found.may_define.update(calls, re.findall(r"(\w+)\s*::", head))
        found.may_define.update(map("macro {}".format, _MACRO_ARGUMENT.findall(head)))
        if "operator" in head:
            found.may_define.update(_NAME.findall(head))
