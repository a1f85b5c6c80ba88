"""Compile with numba: teach it our values and functions, and turn its output into an object file."""

import ctypes
import gc
import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import codegen, compiler, ir_utils
from numba.core import ir as numba_ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_builtin, lower_getattr_generic
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import models, register_model, typeof_impl

from . import target
from .functions import Compiled, Function
from .values import Value, VecKind, builder, building, coerced, dtype_of, llvm_type, packed, unpacked

types: Any = import_module("numba.core.types")  # its stubs leave out half of it

_SCALARS = {
    "bool": types.boolean,
    "f32": types.float32,
    "f64": types.float64,
    **{f"s{bits}": types.Integer(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": types.Integer(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_DTYPES = {scalar: dtype for dtype, scalar in _SCALARS.items()}
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and_", "or_", "xor", "lshift", "rshift")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class _Proxy(types.Type):  # type: ignore[misc]
    """A numba type whose operators and attributes are those of the Python object behind it."""

    def __init__(self, subject: Any, name: str) -> None:
        self.subject = subject
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self.subject


class _ValueType(_Proxy):
    """A vector, pointer or plan. Its subject is the value's kind."""


class _ConstantType(_Proxy, types.Dummy):  # type: ignore[misc]
    """A compile-time constant. Its subject is the Python object itself."""


class _FunctionType(_ConstantType, types.Callable):  # type: ignore[misc]
    def get_call_type(self, context: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return _call_signature(self.subject, tuple(args), tuple(keywords.items()))

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> Any:
        return _lowering_key(self.subject)


@dataclass(frozen=True)
class _Constant:
    """Carries an object that numba has no type for."""

    value: Any


register_model(_ValueType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.subject.llvm))
register_model(_ConstantType)(models.OpaqueModel)
register_model(_FunctionType)(models.OpaqueModel)
typeof_impl.register(Function)(lambda function, _: _type_of(function))
typeof_impl.register(_Constant)(lambda constant, _: _constant_type(constant.value))


def _type_for(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return types.Tuple([_type_for(part) for part in kind])
    if isinstance(kind, VecKind) and not kind.lanes:
        return _SCALARS[kind.dtype]
    return _ValueType(kind, repr(kind)[:60])


def _type_of(value: Any) -> Any:
    if isinstance(value, Value):
        return _type_for(value.of)
    if type(value) in (tuple, list):
        return types.Tuple([_type_of(part) for part in value])
    if type(value) in (bool, int, str):
        return types.literal(value)
    if isinstance(value, float):
        return types.float32
    return types.none if value is None else _constant_type(value)


def _constant_type(value: Any) -> Any:
    if isinstance(value, Function):
        return _FunctionType(value, value.python.__name__)
    return _ConstantType(value, type(value).__name__)


def _from_numba(kind: Any, value: ir.Value) -> Any:
    """What an inline function gets for one of numba's values."""
    if isinstance(kind, types.BaseTuple):
        return tuple(_from_numba(part, builder().extract_value(value, i)) for i, part in enumerate(kind))
    if isinstance(kind, _ValueType):
        return kind.subject.wrap(value)
    if kind in _DTYPES:
        return VecKind(_DTYPES[kind]).wrap(value)
    return _known_value(kind)


def _known_value(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return tuple(map(_known_value, kind))
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, _ConstantType):
        return kind.subject
    if kind != types.none:
        raise TypeError(f"expected a compile-time constant, not {kind}")
    return None


def _to_numba(context: Any, kind: Any, value: Any) -> ir.Value:
    if isinstance(kind, types.BaseTuple):
        parts = [_to_numba(context, *pair) for pair in zip(kind, value, strict=True)]
        return context.make_tuple(builder(), kind, parts)
    if isinstance(value, Value):
        return value.llvm
    if isinstance(value, int | float) and not isinstance(kind, _ConstantType):
        return coerced(value, VecKind(dtype_of(value))).llvm
    return context.get_dummy_value()


def _run(function: Callable[..., Any], kinds: Any, values: Any, keywords: tuple[str, ...] = ()) -> Any:
    """Call an inline function. The last of its arguments go by keyword."""
    args = [_from_numba(*pair) for pair in zip(kinds, values, strict=True)]
    positional = len(args) - len(keywords)
    return function(*args[:positional], **dict(zip(keywords, args[positional:], strict=True)))


@cache
def _result_type(function: Callable[..., Any], kinds: tuple[Any, ...], keywords: tuple[str, ...] = ()) -> Any:
    """An inline function's return type: None if it is so annotated, or else what a dry run of it returns."""
    if getattr(function, "__annotations__", {}).get("return", Any) is None:
        return types.none
    parameters = [cpu_target.target_context.get_value_type(kind) for kind in kinds]
    dry_run = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), parameters), "dry_run")
    with building(ir.IRBuilder(dry_run.append_basic_block())):
        return _type_of(_run(function, kinds, dry_run.args, keywords))


def _lower_inline(
    function: Callable[..., Any], context: Any, into: ir.IRBuilder, signature: Any, values: Any
) -> ir.Value:
    with building(into):
        result = _run(function, signature.args, values, _keywords(signature))
        return _to_numba(context, signature.return_type, result)


def _keywords(signature: Any) -> tuple[str, ...]:
    names = signature.pysig.parameters if signature.pysig else {}
    return tuple(name for name in names if names[name].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _unliteral(kind: Any) -> Any:
    """Turn literal numbers into run-time ones, so that f(0) and f(i) compile to one variant."""
    if isinstance(kind, types.BaseTuple):
        return types.Tuple([_unliteral(part) for part in kind])
    return kind if isinstance(kind, types.StringLiteral) else types.unliteral(kind)


@cache
def _call_signature(function: Function, args: tuple[Any, ...], named: tuple[tuple[str, Any], ...]) -> Any:
    keywords, keyword_types = tuple(dict(named)), tuple(dict(named).values())
    if isinstance(function, Compiled):
        args = tuple(map(_unliteral, args))
        result = _callee(function, args, named).signature.return_type
    else:
        result = _result_type(function.python, args + keyword_types, keywords)
    parameters = [inspect.Parameter(f"_{i}", inspect.Parameter.POSITIONAL_ONLY) for i in range(len(args))]
    parameters += [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in keywords]
    return templates.signature(result, *args, *keyword_types).replace(pysig=inspect.Signature(parameters))


def _callee(function: Compiled, args: tuple[Any, ...], named: Any) -> Any:
    return _compile(function, args, function.constants({name: _known_value(kind) for name, kind in named}))


def _lower_compiled(function: Compiled, context: Any, into: ir.IRBuilder, signature: Any, values: Any) -> Any:
    keywords = _keywords(signature)
    count = len(values) - len(keywords)
    callee = _callee(function, signature.args[:count], zip(keywords, signature.args[count:], strict=True))
    context.add_linking_libs([callee.library])
    return _call(context, into, callee, values[:count])


def _call(context: Any, into: ir.IRBuilder, callee: Any, values: Any) -> ir.Value:
    placeholders = [context.get_dummy_value()] * (
        len(callee.signature.args) - len(values)
    )  # for the constants
    return context.call_internal_no_propagate(
        into, callee.fndesc, callee.signature, [*values, *placeholders]
    )[1]


@cache
def _lowering_key(function: Function) -> Function:
    """Register, once, how numba lowers a call of this function. The function itself is the key."""
    if isinstance(function, Compiled):
        lower = partial(_lower_compiled, function)
    else:
        lower = partial(_lower_inline, function.python)
    cpu_target.target_context.insert_func_defn([(lower, function, (types.VarArg(types.Any),))])
    return function


def _overload(key: Callable[..., Any], *patterns: tuple[Any, ...]) -> None:
    """Compile the operator `key` as an inline function, for operands whose types match a pattern."""

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        prefer_literal = key is operator.getitem  # a constant tuple needs a constant index

        def generic(self, args: tuple[Any, ...], keywords: Any) -> Any:
            if any(len(p) == len(args) and all(map(isinstance, args, p)) for p in patterns):
                return templates.signature(_result_type(key, tuple(args)), *args)
            return None

    templates.infer_global(key)(Template)
    for pattern in patterns:
        lower_builtin(key, *pattern)(partial(_lower_inline, key))


for _name in (*_ARITHMETIC, *(f"i{name.rstrip('_')}" for name in _ARITHMETIC), *_COMPARISONS):
    _overload(getattr(operator, _name), (_Proxy, _Proxy), (_Proxy, types.Number), (types.Number, _Proxy))
for _unary in (operator.neg, operator.invert, abs):
    _overload(_unary, (_Proxy,))
_overload(operator.getitem, (_Proxy, types.Integer))
_overload(operator.setitem, (_Proxy, types.Integer, types.Number))

_getter = cache(operator.attrgetter)


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):  # type: ignore[misc]
    key = _Proxy

    def generic_resolve(self, owner: _Proxy, name: str) -> Any:
        return None if name == "__call__" else _result_type(_getter(name), (owner,))


def _lower_attribute(context: Any, into: ir.IRBuilder, owner: _Proxy, value: ir.Value, name: str) -> ir.Value:
    signature = templates.signature(_result_type(_getter(name), (owner,)), owner)
    return _lower_inline(_getter(name), context, into, signature, [value])


lower_getattr_generic(_Proxy)(_lower_attribute)


class _Library(codegen.CPUCodeLibrary):  # type: ignore[misc]
    """Only gathers IR. numba's own would optimise and assemble every callee, and again in each caller."""

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _new_library(name: str) -> _Library:
    return _Library(cpu_target.target_context.codegen(), name)


def _resolve_module_members(body: Any) -> None:
    """Read `simd.view` as a plain `view`, since numba takes any attribute of that name for NumPy's."""
    for block in body.blocks.values():
        for assignment in block.find_insts(numba_ir.Assign):
            if isinstance(expression := assignment.value, numba_ir.Expr) and expression.op == "getattr":
                owner = ir_utils.guard(ir_utils.get_definition, body, expression.value)
                member = isinstance(owner, numba_ir.Global) and getattr(owner.value, expression.attr, None)
                if isinstance(member, Function):
                    assignment.value = numba_ir.Global(f"member {expression.attr}", member, expression.loc)
    body._definitions = ir_utils.build_definitions(body.blocks)


@cache
def _compile(function: Compiled, args: tuple[Any, ...], constants: tuple[tuple[str, Any], ...]) -> Any:
    known = dict(constants)
    inspect.signature(function.python).bind(*args, **known)
    if len(args) != function.python.__code__.co_argcount:
        raise TypeError(f"{function.python.__name__} takes its run-time arguments by position, all of them")
    body = compiler.run_frontend(function.python)
    # As globals, the constants are literals to numba, which then drops the branches that they rule out.
    for assignment in body.blocks[min(body.blocks)].find_insts(numba_ir.Assign):
        if isinstance(arg := assignment.value, numba_ir.Arg) and arg.name in known:
            value = known[arg.name]
            carried = value if value is None or type(value) in (bool, int, float, str) else _Constant(value)
            assignment.value = numba_ir.Global(f"constant {arg.name}", carried, arg.loc)
    body._definitions = ir_utils.build_definitions(body.blocks)
    _resolve_module_members(body)

    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt, flags.error_model = False, "numpy"  # kernels neither allocate nor raise
    contexts = cpu_target.typing_context, cpu_target.target_context
    args += (types.none,) * len(known)
    library = _new_library(function.python.__name__)
    return compiler.compile_ir(*contexts, body, args, None, flags, {}, library=library)


def _with_c_entry(symbol: str, callee: Any, kinds: tuple[Any, ...], result: Any) -> llvm.ModuleRef:
    context, library = cpu_target.target_context, _new_library(symbol)
    module = library.create_ir_module(symbol)
    entry = ir.Function(module, ir.FunctionType(llvm_type(result), map(llvm_type, kinds)), symbol)
    entry.attributes.add("nounwind")
    with building(into := ir.IRBuilder(entry.append_basic_block())):
        pairs = zip(kinds, entry.args, strict=True)
        values = [_to_numba(context, _type_for(kind), unpacked(arg, kind)) for kind, arg in pairs]
        returned = _from_numba(callee.signature.return_type, _call(context, into, callee, values))
        into.ret(packed(returned, result))
    library.add_ir_module(module)
    library.add_linking_library(callee.library)
    library.finalize()
    return library._final_module


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Compiling makes so many objects that garbage collection would take a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def optimised(symbol: str, function: Compiled, kinds: tuple[Any, ...], result: Any, constants: Any) -> Any:
    """One variant as an LLVM module, in which `symbol` is its entry."""
    with global_compiler_lock, _gc_paused():
        cpu_target.target_context.refresh()
        callee = _compile(function, tuple(map(_type_for, kinds)), constants)
        module = _with_c_entry(symbol, callee, kinds, result)
    for part in (*module.functions, *module.global_variables):
        if not part.is_declaration and part.name != symbol:
            part.linkage = llvm.Linkage.internal
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # Kernels spell out their vectors and their unrolling, so these would only add compile time.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(_machine(), options)
    passes.getModulePassManager().run(module, passes)
    return module


_machine = cache(target.machine)


def machine_code(symbol: str, function: Compiled, kinds: Any, result: Any, constants: Any) -> bytes:
    module = optimised(symbol, function, kinds, result, constants)
    for name in (part.name for part in module.functions if part.is_declaration):
        # The linker would abort the process over a symbol that it cannot find.
        if not name.startswith("llvm.") and not hasattr(ctypes.CDLL(None), name):
            raise TypeError(f"{function.python.__name__} needs {name} from numba's runtime, which is absent")
    return bytes(_machine().emit_object(module))
