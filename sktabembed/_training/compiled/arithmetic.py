"""The types of a kernel's values, and LLVM's instructions for Python's operators on them.

An ``int`` has 64 bits, and ``//`` and ``%`` are for those that are not negative. As in NumPy's
arrays, an operation gives ``float32`` only if both sides are that.
"""

import ast
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

BOOL, INT, FLOAT32, FLOAT = ir.IntType(1), ir.IntType(64), ir.FloatType(), ir.DoubleType()
INT32, UINT16 = ir.IntType(32), ir.IntType(16)
TYPES = {bool: BOOL, int: INT, np.float32: FLOAT32, float: FLOAT, None: ir.VoidType()}

# Not "nnan" or "ninf": a fit that diverges has to show it.
FAST_MATH = ("reassoc", "contract", "nsz", "arcp")

# The instruction for integers, and the one for floats.
_OPERATORS = {
    ast.Add: ("add", "fadd"),
    ast.Sub: ("sub", "fsub"),
    ast.Mult: ("mul", "fmul"),
    ast.FloorDiv: ("sdiv", ""),
    ast.Mod: ("srem", ""),
}
_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}


def common_type(a: Any, b: Any) -> Any:
    if a == b:
        return a
    return INT if isinstance(a, ir.IntType) and isinstance(b, ir.IntType) else FLOAT


def cast(builder: Any, value: Any, kind: Any) -> Any:
    """Convert a number. Any other value must be of that ``kind`` already."""
    own, floats = value.type, (FLOAT32, FLOAT)
    if own == kind:
        return value
    if not all(one in floats or isinstance(one, ir.IntType) for one in (own, kind)):
        raise TypeError(f"A kernel cannot convert {own} to {kind}.")
    if kind == BOOL:
        return compare(builder, ast.NotEq, value, own(0))
    if own not in floats and own != INT:
        widen = builder.sext if own == INT32 else builder.zext
        return cast(builder, widen(value, INT), kind)
    if own == INT:
        return (builder.sitofp if kind in floats else builder.trunc)(value, kind)
    if kind not in floats:
        return cast(builder, builder.fptosi(value, INT), kind)
    return (builder.fpext if kind == FLOAT else builder.fptrunc)(value, kind)


def operate(builder: Any, operator: Any, a: Any, b: Any) -> Any:
    if operator is ast.Pow:
        return _call_llvm("pow", builder, cast(builder, a, FLOAT), cast(builder, b, FLOAT))
    if operator is ast.Div:
        return builder.fdiv(*_alike(builder, a, b, FLOAT), flags=FAST_MATH)
    if operator not in _OPERATORS:
        raise TypeError(f"A kernel has no {operator.__name__}.")
    (for_integers, for_floats), (a, b) = _OPERATORS[operator], _alike(builder, a, b)
    if a.type != INT:
        return getattr(builder, for_floats)(a, b, flags=FAST_MATH)
    # A promise of no overflow lets LLVM count a loop's turns.
    return getattr(builder, for_integers)(a, b, flags=["nsw"] if for_floats else [])


def compare(builder: Any, relation: Any, a: Any, b: Any) -> Any:
    a, b = _alike(builder, a, b)
    if a.type == INT:
        return builder.icmp_signed(_RELATIONS[relation], a, b)
    emit = builder.fcmp_unordered if relation is ast.NotEq else builder.fcmp_ordered
    return emit(_RELATIONS[relation], a, b)


def _alike(builder: Any, a: Any, b: Any, for_integers: Any = INT) -> tuple[Any, Any]:
    kind = common_type(a.type, b.type)
    kind = for_integers if isinstance(kind, ir.IntType) else kind
    return cast(builder, a, kind), cast(builder, b, kind)


def _pick(relation: Any, builder: Any, a: Any, b: Any) -> Any:
    a, b = _alike(builder, a, b)
    return builder.select(compare(builder, relation, b, a), b, a)


def _call_llvm(name: str, builder: Any, *values: Any) -> Any:
    kind = values[0].type
    signature = ir.FunctionType(kind, [kind] * len(values))
    function = builder.module.declare_intrinsic(f"llvm.{name}", [kind], signature)
    return builder.call(function, values, fastmath=FAST_MATH)


def _log1p(builder: Any, value: Any) -> Any:
    module, signature = builder.module, ir.FunctionType(FLOAT, [FLOAT])
    function = module.globals.get("log1p") or ir.Function(module, signature, "log1p")
    return builder.call(function, [cast(builder, value, FLOAT)])


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    int: partial(cast, kind=INT),
    float: partial(cast, kind=FLOAT),
    np.float32: partial(cast, kind=FLOAT32),
    np.uint16: partial(cast, kind=UINT16),
    min: partial(_pick, ast.Lt),
    max: partial(_pick, ast.Gt),
    abs: partial(_call_llvm, "fabs"),
    np.floor: partial(_call_llvm, "floor"),
    np.sqrt: partial(_call_llvm, "sqrt"),
    math.exp: partial(_call_llvm, "exp"),
    math.log: partial(_call_llvm, "log"),
    math.log1p: _log1p,
}
"""What a kernel may call. Each takes a builder first, and those from ``abs`` on take floats."""
