"""The functions without source that a routine may call. The tests differentiate each kind."""

import re

# support/substitutes.c has versions of these functions that Enzyme can differentiate.
_ALGEBRA = (
    r"[sd](?:dot|axpy|copy|scal|gemv|gemm|(?:ge|po|gt|pt)(?:sv|trf|trs))_"
    r"|cblas_[sd](?:dot|axpy|copy|scal|gemv|gemm)"
)
_COMPLEX = (
    r"c(?:abs|arg|exp|log|sqrt|pow|(?:sin|cos|tan)h?)f?|__(?:mul|div)[sd]c3|_FortranA[cz]powi"
)
_PRINTING = r"v?f?printf|f?puts|f?putc|putchar|fwrite|fflush"
_FORTRAN = (
    r"_FortranA(?:Assign(?:Temporary)?|IsContiguous|Copy(?:In|Out)Assign|Spread|Trim|Destroy"
    r"|Allocatable(?:SetBounds|Allocate|AllocateSource|Deallocate)|InitArrayConstructorVector"
    r"|PushArrayConstructor(?:Value|SimpleScalar)|(?:Mod(?:ulo)?Real|Norm2_)[48])"
)
_SUBSTITUTED = rf"[lt]gammaf?|{_ALGEBRA}|{_COMPLEX}|{_PRINTING}|{_FORTRAN}"
# Enzyme takes a function with such a name for BLAS's or LAPACK's, even if it has the source.
_LIKE_BLAS = r"(?:cblas_)?[sdcz][a-z0-9]{2,6}(?:_|_?64_)?"

_MATHS = (
    r"(?:a?(?:sin|cos|tan)h?|atan2|exp|exp2|exp10|expm1|log|log2|log10|log1p|pow|sqrt|cbrt|hypot"
    r"|erfc?|[jy][01n]|fabs|fmin|fmax|fdim|fmod|fma|copysign|ldexp|floor|ceil|trunc|l?l?round"
    r"|l?l?rint|nearbyint)f?"
)
_MEMORY = r"malloc|calloc|free|mem(?:cpy|move|set)|_Zn[wa]m|_Zd[la]Pvm?"
_EXCEPTIONS = (
    r"__cxa_(?:allocate_exception|free_exception|throw)|__gxx_personality_v0|_ZSt\d+__throw_\w+"
    r"|_ZNSt\d+\w+(?:error|argument|range)(?:C[12]EPKc|D[12]Ev)|__cxa_begin_catch|_ZSt9terminatev"
)
ENDINGS = (
    *("exit", "abort", "__assert_fail", "jaxbind_stop", "_FortranAExit", "_FortranAAbort"),
    *("_FortranAStopStatement", "_FortranAStopStatementText", "_FortranAReportFatalUserError"),
    "__cxa_pure_virtual",
)
# No derivative flows through these functions: no float that they get affects a result.
_INACTIVE = (
    rf"jaxbind_inactive_\w+|strlen|strn?cmp|bcmp|memcmp|{'|'.join(ENDINGS)}"
    r"|_FortranA(?:CharacterCompare\w+|Index1|Verify1|Scan1|CpuTime|SystemClock\w+)|clock|time"
    r"|_FortranAio(?:BeginInternal\w+Output|Output\w+|EndIoStatement|EnableHandlers|Set\w+|GetIoMsg)"
    r"|_ZNSo\w+|_ZSt16__ostream_insert\w+|_ZSt16__throw_bad_castv|_ZNKSt5ctypeIcE\w+"
    r"|_ZNSt9basic_iosIcSt11char_traitsIcEE5clear\w+"
)
_KNOWN = re.compile("|".join((r"llvm\..*", _MATHS, _MEMORY, _EXCEPTIONS, _INACTIVE)))
_VARIABLES = re.compile(r"stdout|stderr|_ZSt4c(?:out|err|log)|_ZT[IVS]\w+")


def is_known_function(name: str) -> bool:
    return bool(_KNOWN.fullmatch(name))


def is_known_variable(name: str) -> bool:
    return bool(_VARIABLES.fullmatch(name))


def with_substitutes(text: str) -> str:
    """The result must be linked with support/substitutes.c."""
    names = {n: f"own.{n}" for n in re.findall(rf"^define .*?@({_LIKE_BLAS})\(", text, re.M)}
    names |= {
        n: f"jaxbind_{n}" for n in re.findall(rf"^declare .*?@({_SUBSTITUTED})\(", text, re.M)
    }
    text = re.sub(r"([@$])([\w.$]+)", lambda m: m[1] + names.get(m[2], m[2]), text)
    # Fortran passes the length of each string last, and callers in C may or may not.
    text = re.sub(rf"(@jaxbind_(?=\w+_\()(?:{_ALGEBRA})\(.*?)(?:, i64[^,()]*)+\)", r"\1)", text)
    return _without_files(text)


def with_memmove_substituted(text: str) -> str:
    """It comes after optimisation, which turns most moves into copies that need no substitute."""
    moves = r"^(  .*call void )@llvm\.memmove\.p0\.p0\.i64\((.*), i1 false\)"
    text, count = re.subn(moves, r"\1@jaxbind_memmove(\2)", text, flags=re.M)
    return text + "declare void @jaxbind_memmove(ptr, ptr, i64)\n" * bool(count)


def _without_files(text: str) -> str:
    """Makes Fortran's statements on files do nothing, or for input end the call.

    A checked derivative runs the code several times, and flang's units are not gfortran's. Each
    statement is a call that begins it, and further calls that get its handle. A statement that is
    to do nothing gets a null handle, so that LLVM removes the rest. A `write` to a string stays.
    """
    definitions = []
    declarations = r"^declare .*?\b(ptr|i1|i32|i64|void) @_FortranAio(\w+)\((.*)\).*"
    for result, name, listed in re.findall(declarations, text, re.M):
        parameters = [f"{kind.split()[0]} %a{i}" for i, kind in enumerate(listed.split(", "))]
        arguments = ", ".join(parameters)
        # The compiler tests an `i1` for success, and an `i32` for an error.
        done = {"ptr": "ptr null", "i1": "i1 true", "void": "void"}.get(result, f"{result} 0")
        if re.fullmatch(r"Begin(\w+Input|Inquire\w+)", name):
            place = ", ".join(parameters[-2:])
            body = f"call void @jaxbind_inactive_read({place})\nunreachable"
        elif name.startswith("BeginInternal"):
            continue
        elif name.startswith("Begin"):
            body = f"ret {done}"
        else:
            value = "" if result == "void" else "%value"
            body = (
                "%is_null = icmp eq ptr %a0, null\nbr i1 %is_null, label %skip, label %keep\n"
                f"skip:\nret {done}\nkeep:\n{value and '%value = '}call {result} "
                f"@_FortranAio{name}({arguments})\nret {result} {value}"
            )
        text = re.sub(rf"^(  .*)@_FortranAio{name}\(", rf"\1@jaxbind_io{name}(", text, flags=re.M)
        head = f"define internal {result} @jaxbind_io{name}({arguments}) alwaysinline"
        definitions.append(f"{head} {{\n{body}\n}}\n")
    return "".join([text, *definitions, "declare void @jaxbind_inactive_read(ptr, i32) noreturn\n"])


def with_attributes(text: str) -> str:
    """Tells Enzyme which calls it need not follow."""
    declaration = rf"^(declare .*@(?:{_INACTIVE})\(.*)$"
    # Without the last one, Enzyme fears that the call allocates memory for a global variable.
    attributes = 'nobuiltin nofree "enzyme_inactive" "enzyme_no_escaping_allocation"'
    return re.sub(declaration, rf"\1 {attributes}", text, flags=re.M)
