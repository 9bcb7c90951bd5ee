"""Lowers a Python function to unoptimised LLVM IR. All that knows Numba's internals is here.

The IR that Numba keeps of a compiled function does not suit Enzyme: it is vectorised, it may use
threads and fast maths, and it has no line numbers. So the function is compiled again, for a target
of our own that inherits all of the CPU's implementations and makes no machine code. Each function
that it calls gets a counterpart on that target, and nothing that the CPU's target holds is changed.

internals.c defines the functions of Numba's runtime that the IR calls.
"""

import functools
import os
import re
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import callconv, cgutils, codegen, cpu, debuginfo, errors, registry, typing
from numba.core import target_extension as targets
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc

RUNTIME = Path(__file__).with_name("internals.c")

_TARGET = "jaxbind_enzyme"
_NUMBA_FOLDER = os.path.dirname(numba.__file__) + os.sep
STOP = "jaxbind_stop"  # generation.py makes it fail the call
_ADDRESS = "jaxbind.address"  # stands for any address in this process
_TRY, _VIEW = "jaxbind.try", "jaxbind.view"  # calls of these mark code that is to be refused
# These options change what a function computes. The others, such as `parallel`, `fastmath` and
# `cache`, only change how quickly it does that.
_KEPT_OPTIONS = ("error_model", "boundscheck", "inline", "_nrt", "no_rewrites")
_LINE_NUMBERS = {"debug": True, "boundscheck": False, "_dbg_extend_lifetimes": False}

_LOOPS = "Write that step with loops, or take it outside the function, in JAX."
_OBSTACLES = {
    r"numba_\w*(rnd|random|poisson)\w*": (
        "draws random numbers",
        "Draw them outside, with jax.random, and pass them as an argument.",
    ),
    r"numba_ez_[rc]geev": ("calls np.linalg.eig, np.linalg.eigvals or np.roots", _LOOPS),
    r"numba_ez_xxxevd": ("calls np.linalg.eigh or np.linalg.eigvalsh", _LOOPS),
    r"numba_ez_gesdd": ("calls np.linalg.svd, or a function such as pinv that needs it,", _LOOPS),
    r"numba_ez_(geqrf|xxgqr)": ("calls np.linalg.qr", _LOOPS),
    r"numba_ez_gelsd": ("calls np.linalg.lstsq", "Solve the normal equations instead."),
    r"jaxbind_complex_algebra": ("does linear algebra on complex arrays", _LOOPS),
    r"numba_(dict|list|set)_\w+": ("uses a typed Dict, List or Set", "Use arrays or tuples."),
    r"_?Py\w+|numba_(gil|unpickle)\w*": ("calls the Python interpreter", _LOOPS),
    re.escape(_TRY): ("catches exceptions", "Test the condition with an if statement."),
    re.escape(_VIEW): ("reinterprets bits with view", "Convert with astype."),
    re.escape(_ADDRESS): (
        "uses a C function, or a global array that is large or not contiguous,",
        "Pass such an array as an argument.",
    ),
}


def obstacle(symbol: str) -> tuple[str, str] | None:
    """What a function does that needs this undefined symbol, and the remedy."""
    return next((said for name, said in _OBSTACLES.items() if re.fullmatch(name, symbol)), None)


def without_frees(text: str) -> str:
    """Removes all reference counting from the IR of `lowered`, so that no array is ever freed."""
    return re.sub(r"^  call void @NRT_(incref|decref|Free)\(.*\n", "", text, flags=re.M)


@global_compiler_lock
def lowered(function: Callable[..., None], kinds: Sequence[Any], symbol: str) -> str:
    """The IR of a C function `void symbol(...)` with these Numba types, and of all that it calls.

    An exception becomes a call of `jaxbind_stop`. It may raise any of Numba's errors.
    """
    registry.cpu_target.target_context.refresh()  # Numba's runtime must start on the real target
    with targets.target_override(_TARGET), warnings.catch_warnings():
        # The first compilation has given the warnings that concern the user.
        warnings.simplefilter("ignore", errors.NumbaWarning)
        dispatcher = _jit()(function)
        dispatcher.compile(tuple(kinds))
        (compiled,) = dispatcher.overloads.values()
        entry = _Library(compiled.library.codegen, symbol)
        entry.add_ir_module(_c_function(compiled, symbol))
        entry.add_linking_library(compiled.library)
        return entry.get_llvm_str()


def _c_function(compiled: Any, symbol: str) -> ir.Module:
    context, kinds = compiled.target_context, compiled.signature.args
    module = context.create_module(symbol)
    parameters = [context.get_value_type(kind) for kind in kinds]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), symbol)
    builder = ir.IRBuilder(function.append_basic_block())
    lines = _LineNumbers(module, __file__, context, False)
    lines.mark_subprogram(function, symbol, (), (), 1)
    lines.mark_location(builder, 1)
    callee = context.declare_function(module, compiled.fndesc)
    status, _ = context.call_conv.call_function(builder, callee, types.none, kinds, function.args)
    with builder.if_then(status.is_error):
        _stop(builder)
    builder.ret_void()
    lines.finalize()
    return module


def _mark(builder: ir.IRBuilder, name: str) -> ir.Function:
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(ir.VoidType(), []), name
    )
    builder.call(function, [])
    return function


def _stop(builder: ir.IRBuilder) -> None:
    _mark(builder, STOP).attributes.add("noreturn")


class _Library(codegen.CodeLibrary):
    """Keeps the text of its modules as Numba wrote them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._texts: list[str] = []
        self._linked: list[Any] = []

    def add_ir_module(self, ir_module: ir.Module) -> None:
        for function in list(ir_module.functions):
            _type_copies(function)
            for block in function.blocks:
                _keep_pointers(block)
        self._texts.append(cgutils.normalize_ir_text(str(ir_module)))

    def add_linking_library(self, library: Any) -> None:
        self._linked.append(library)

    def finalize(self) -> None:
        self._finalized = True

    def get_llvm_str(self) -> str:
        whole, *others = map(binding.parse_assembly, self._all_texts(set()))
        for module in others:
            # Several modules may each define the same helper, and any one of those will do.
            for function in module.functions:
                if not function.is_declaration and function.linkage != binding.Linkage.internal:
                    function.linkage = "weak_odr"
            whole.link_in(module)
        return str(whole)

    def _all_texts(self, seen: set[Any]) -> Iterator[str]:
        yield from self._texts
        for library in self._linked:
            if library not in seen:
                seen.add(library)
                is_ours = isinstance(library, _Library)
                yield from library._all_texts(seen) if is_ours else [library.get_llvm_str()]

    def get_function(self, name: str) -> Any:
        raise NotImplementedError("the library has no machine code")

    def get_asm_str(self) -> str:
        raise NotImplementedError("the library has no machine code")


def _calls(function: ir.Function) -> Iterator[tuple[ir.CallInstr, str]]:
    for block in function.blocks:
        for each in block.instructions:
            if isinstance(each, ir.CallInstr) and isinstance(each.callee, ir.Function):
                yield each, each.callee.name


def _type_copies(function: ir.Function) -> None:
    """Replaces `memcpy` and `memset` of arrays by loops, in which Enzyme can see the type.

    Numba casts their pointers to bytes just before the call, so here the type is still known.
    """
    for call, callee in _calls(function):
        name = re.match(r"llvm\.(memcpy|memset)\.", callee)
        if not name or not isinstance(call.args[0], ir.CastInstr):
            continue
        element = getattr(call.args[0].operands[0].type, "pointee", None)
        if isinstance(element, ir.LiteralStructType) and len({*element.elements}) == 1:
            element = element.elements[0]  # a complex number
        is_zero = name[1] == "memset" and getattr(call.args[1], "constant", None) == 0
        if str(element) in ("double", "float", "i32", "i64") and (name[1] == "memcpy" or is_zero):
            loop = f"jaxbind_{name[1]}_{element}"
            call.callee = cgutils.get_or_insert_function(function.module, call.callee.ftype, loop)


def _list_mover(module: ir.Module, kind: ir.FunctionType, payload: ir.Type) -> ir.Function:
    """A `realloc` for a list that copies each field with its type, which Enzyme must see.

    The payload is the list's length, other integers, and last the first of its items.
    """
    function = ir.Function(module, kind, module.get_unique_name("move_list"))
    function.linkage = "internal"
    builder, (owner, size) = ir.IRBuilder(function.append_basic_block()), function.args

    def call(name: str, result: ir.Type, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return builder.call(cgutils.get_or_insert_function(module, kind, name), values)

    old = call("NRT_MemInfo_data_fast", cgutils.voidptr_t, owner)
    new = call("NRT_MemInfo_varsize_alloc", cgutils.voidptr_t, owner, size)
    sources, targets = (
        [cgutils.gep_inbounds(builder, typed, 0, i) for i in range(len(payload.elements))]
        for typed in (builder.bitcast(each, payload.as_pointer()) for each in (old, new))
    )
    for source, target in zip(sources[:-1], targets):
        builder.store(builder.load(source), target)
    # A list that shrinks still has its old length here.
    item_size = cgutils.sizeof(builder, sources[-1].type)
    header = builder.sub(cgutils.sizeof(builder, payload.as_pointer()), item_size)
    length, room = builder.load(sources[0]), builder.udiv(builder.sub(size, header), item_size)
    count = builder.select(builder.icmp_signed("<", length, room), length, room)
    cgutils.memcpy(builder, targets[-1], sources[-1], count)  # a loop, despite its name
    call("NRT_Free", ir.VoidType(), old)
    builder.ret(new)
    return function


def _keep_pointers(block: ir.Block) -> None:
    """Numba 0.64 moves a pointer by adding to its address, and Enzyme loses track of integers."""
    for cast in list(block.instructions):
        if cast.opname != "inttoptr" or getattr(cast.operands[0], "opname", "") != "add":
            continue
        address, offset = cast.operands[0].operands
        if getattr(address, "opname", "") == "ptrtoint":
            builder = ir.IRBuilder(block)
            builder.position_before(cast)
            start = builder.bitcast(address.operands[0], cgutils.voidptr_t)
            cast.opname, cast.operands = "bitcast", [builder.gep(start, [offset])]


class _Codegen(codegen.JITCPUCodegen):
    def create_library(self, name: str, **kwargs: Any) -> _Library:
        return _Library(self, name)


class _LineNumbers(debuginfo.DIBuilder):
    """Debug information without variables and types."""

    def mark_variable(self, *args: Any, **kwargs: Any) -> None:
        pass

    def mark_subprogram(
        self, function: ir.Function, qualname: str, argnames: Any, argtypes: Any, line: int
    ) -> None:
        # Its names hold counters and addresses, which would change the key in the build cache.
        function.set_metadata("dbg", self._add_subprogram("function", "", line, function, {}))

    def _di_subroutine_type(self, *args: Any) -> Any:
        return self.module.add_debug_info("DISubroutineType", {"types": None})


def _debug_builder(module: ir.Module, filepath: str, cgctx: Any, directives_only: bool) -> Any:
    """Numba's own code gets no line numbers, and so takes that of the user's call of it."""
    is_numbas = filepath.startswith(_NUMBA_FOLDER) or module.name.startswith("__numba_array_expr")
    kind = debuginfo.DummyDIBuilder if is_numbas else _LineNumbers
    return kind(module, filepath, cgctx, False)


class _CallingConvention(callconv.CPUCallConv):
    """Stops where an exception is raised. The function's own run then gives the message."""

    def set_static_user_exc(self, builder: ir.IRBuilder, *args: Any, **kwargs: Any) -> None:
        _stop(builder)

    def set_dynamic_user_exc(self, builder: ir.IRBuilder, *args: Any, **kwargs: Any) -> None:
        _stop(builder)

    def set_try_status(self, builder: ir.IRBuilder) -> None:
        _mark(builder, _TRY)


class _TargetContext(cpu.CPUContext):
    DIBuilder = staticmethod(_debug_builder)

    def init(self) -> None:
        super().init()
        self._internal_codegen = _Codegen(_TARGET)

    @property
    def call_conv(self) -> _CallingConvention:
        return _CallingConvention(self)

    def post_lowering(self, mod: ir.Module, library: _Library) -> None:
        """The CPU's adds fast maths and links Numba's runtime."""

    def get_executable(self, library: _Library, fndesc: Any, env: Any) -> object:
        return _Entry()

    def get_function(self, fn: Any, sig: Any, *args: Any, **kwargs: Any) -> Any:
        if fn is print:  # a checked derivative runs the code several times, so it prints nothing
            return lambda builder, values, loc=None: self.get_dummy_value()
        implementation = super().get_function(fn, sig, *args, **kwargs)
        subject = next(iter(sig.as_function().args), None) if sig else None

        def marked_view(builder: ir.IRBuilder, *args: Any, **kwargs: Any) -> Any:
            _mark(builder, _VIEW)
            return implementation(builder, *args, **kwargs)

        def with_typed_growth(builder: ir.IRBuilder, *args: Any, **kwargs: Any) -> Any:
            result = implementation(builder, *args, **kwargs)
            for call, name in _calls(builder.function):
                if name == "NRT_MemInfo_varsize_realloc":
                    payload = self.get_data_type(types.ListPayload(subject))
                    call.callee = _list_mover(builder.module, call.callee.ftype, payload)
            return result

        if getattr(fn, "typing_key", None) == "array.view":
            return marked_view
        return with_typed_growth if isinstance(subject, types.List) else implementation

    def add_dynamic_addr(self, builder: ir.IRBuilder, intaddr: int, info: str) -> Any:
        """Most such addresses are never used. bitcode.py refuses those that are left."""
        known = builder.module.globals.get(_ADDRESS)
        return known or ir.GlobalVariable(builder.module, cgutils.int8_t, _ADDRESS)


class _Entry:
    """Stands for a compiled function, by which Numba looks up its library."""


class _TypingContext(typing.Context):
    def resolve_value_type(self, val: Any) -> Any:
        if isinstance(val, Dispatcher) and not isinstance(val, _Dispatcher):
            val = _counterpart(val)
        if isinstance(val, DUFunc) and self._get_global_type(val) is None:
            val._install_type(self)
            val._install_cg(_Dispatcher.targetdescr.target_context)
        return super().resolve_value_type(val)


class _Descriptor(registry.CPUTarget):
    @functools.cached_property
    def typing_context(self) -> _TypingContext:
        return _TypingContext()

    @functools.cached_property
    def target_context(self) -> _TargetContext:
        return _TargetContext(self.typing_context, _TARGET)


class _Dispatcher(Dispatcher):
    targetdescr = _Descriptor(_TARGET)

    def add_overload(self, cres: Any) -> None:
        self.overloads[tuple(cres.signature.args)] = cres


def _jit(locals: Any = None, **options: Any) -> Callable[[Any], _Dispatcher]:
    kept = {name: options[name] for name in _KEPT_OPTIONS if options.get(name) is not None}
    kept |= {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

    def jit(function: Any) -> _Dispatcher:
        is_numbas = function.__code__.co_filename.startswith(_NUMBA_FOLDER)
        return _Dispatcher(function, locals or {}, kept if is_numbas else _LINE_NUMBERS | kept)

    return jit


_counterparts: weakref.WeakKeyDictionary[Dispatcher, _Dispatcher] = weakref.WeakKeyDictionary()


def _counterpart(original: Dispatcher) -> _Dispatcher:
    if original not in _counterparts:
        ours = _jit(original.locals, **original.targetoptions)(original.py_func)
        _counterparts[original] = ours
        if not original._can_compile:  # it has fixed signatures, to which arguments are converted
            for signature in original.nopython_signatures:
                ours.compile(signature)
            ours.disable_compile()
    return _counterparts[original]


class _Target(targets.CPU):
    """Inherits every implementation that is registered for the CPU."""


targets.target_registry[_TARGET] = _Target
targets.dispatcher_registry[_Target] = _Dispatcher
targets.jit_registry[_Target] = _jit
