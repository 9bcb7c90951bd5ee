"""The functions without source that a routine may call. The tests differentiate each kind."""

import re

# blas.c and substitutes.c replace these functions with versions that Enzyme can differentiate.
_BLAS = r"[sd](?:dot|axpy|copy|scal|gemv|gemm)"
_OWN_RULES = rf"[lt]gammaf?|{_BLAS}_|cblas_{_BLAS}"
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
# No derivative flows through these functions: no float that they get affects a result.
_INACTIVE = (
    r"jaxbind_inactive_\w+|f?printf|f?puts|f?putc|putchar|fwrite|fflush|strlen|strn?cmp|bcmp|memcmp"
    r"|exit|abort|__assert_fail|_FortranA(?:Stop\w+|Exit|ReportFatalUserError|CharacterCompare\w+)"
    r"|_FortranAio(?:BeginExternal\w+Output|Output\w+|EndIoStatement|SetAdvance)"
    r"|_ZNSo\w+|_ZSt16__ostream_insert\w+|_ZSt16__throw_bad_castv|_ZNKSt5ctypeIcE\w+"
    r"|_ZNSt9basic_iosIcSt11char_traitsIcEE5clear\w+"
)
_KNOWN = re.compile("|".join((r"llvm\..*", _MATHS, _MEMORY, _EXCEPTIONS, _INACTIVE)))
_VARIABLES = re.compile(r"stdout|stderr|_ZSt4c(?:out|err|log)|_ZT[IVS]\w+")


def is_known_function(name: str) -> bool:
    return bool(_KNOWN.fullmatch(name))


def is_known_variable(name: str) -> bool:
    return bool(_VARIABLES.fullmatch(name))


def sources_of_own_rules(text: str) -> list[str]:
    """The files in support/ that define the functions which `with_own_rules` has put in `text`."""
    return ["substitutes.c", *["blas.c"] * bool(re.search(f"@jaxbind_(cblas_)?{_BLAS}", text))]


def with_own_rules(text: str) -> str:
    for name in re.findall(rf"^declare .*@({_OWN_RULES})\(", text, re.M):
        text = re.sub(rf"@{name}\b(?![.$])", f"@jaxbind_{name}", text)
    moves = r"^(  .*call void )@llvm\.memmove\.p0\.p0\.i64\((.*), i1 false\)"
    text, count = re.subn(moves, r"\1@jaxbind_memmove(\2)", text, flags=re.M)
    return text + "declare void @jaxbind_memmove(ptr, ptr, i64)\n" * bool(count)


def with_attributes(text: str) -> str:
    """Tells Enzyme which calls it need not follow."""
    declaration = rf"^(declare .*@(?:{_INACTIVE})\(.*)$"
    return re.sub(declaration, r'\1 nobuiltin nofree "enzyme_inactive"', text, flags=re.M)
