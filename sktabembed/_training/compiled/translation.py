"""Translate the kernels from a small part of Python into LLVM's instructions.

numba would compile them six times as slowly, and they would run no faster. This takes about a
second, so nothing is cached.

A function's annotations give its types, and a variable keeps the type of its first value. There are
numbers, pointers, tuples and a record's fields; ``if``, ``while`` and ``for`` over a ``range``; and
calls of other such functions, of an ``Intrinsic`` and of ``FUNCTIONS``. ``and`` and
``or`` give a ``bool``. Anything else is refused.

An ``int`` has 64 bits, and ``//`` and ``%`` are for those that are not negative. As in NumPy's
arrays, an operation gives ``float32`` only if both sides are that.
"""

import ast
import builtins
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, get_args, get_origin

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


@dataclass(frozen=True)
class Intrinsic:
    """A function that emits LLVM's instructions itself, from a builder and the call's arguments."""

    emit: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError("Only a kernel can call an intrinsic.")


class Record(ir.LiteralStructType):
    """A NumPy record of int64 and float64 fields."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.names = dtype.names or ()
        super().__init__([TYPES[int if dtype[name].kind == "i" else float] for name in self.names])


def translate(function: Any, module: Any) -> Any:
    """Add ``function`` to the ``module``, with those that it calls, and return it."""
    name = f"{function.__module__}.{function.__qualname__}"
    if name not in module.globals:
        kinds = {key: _type_of(hint) for key, hint in function.__annotations__.items()}
        emitted = ir.Function(module, ir.FunctionType(kinds.pop("return"), kinds.values()), name)
        emitted.linkage = "internal"
        (tree,) = ast.parse(inspect.getsource(function)).body
        _Translator(emitted, vars(builtins) | function.__globals__).visit(tree)
    return module.globals[name]


def new_variable(builder: Any, value: Any) -> Any:
    """Store ``value`` in a new variable. LLVM keeps those of the entry block in registers."""
    with builder.goto_entry_block():
        variable = builder.alloca(value.type)
    builder.store(value, variable)
    return variable


def _type_of(hint: Any) -> Any:
    if get_origin(hint) is tuple:
        return ir.LiteralStructType([_type_of(part) for part in get_args(hint)])
    return get_args(hint)[1] if get_origin(hint) is Annotated else TYPES[hint]


def _forbid_unrolling(jump: Any) -> None:
    """Unrolling the loop that ``jump`` closes would gain no speed. It is still vectorised."""
    hint = jump.module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.MDValue(jump.module, [], name=str(len(jump.module.metadata)))
    loop.operands = loop, hint
    jump.set_metadata("llvm.loop", loop)


class _Translator(ast.NodeVisitor):
    """Writes one function. Visiting an expression returns its value."""

    def __init__(self, function: Any, names: dict[str, Any]) -> None:
        self.function, self.names = function, names
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.variables: dict[str, Any] = {}
        self.loops: list[tuple[Any, Any]] = []
        """Where ``continue`` and ``break`` lead."""

    def generic_visit(self, node: ast.AST) -> Any:
        raise TypeError(f"A kernel cannot hold `{ast.unparse(node)}`.")

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        result = self.function.return_value.type
        for argument, value in zip(node.args.args, self.function.args, strict=True):
            if isinstance(getattr(value.type, "pointee", None), Record):
                value.add_attribute("noalias")  # So its fields are read once, before a loop.
            self._assign(ast.Name(argument.arg), value)
        self._run(node.body[bool(ast.get_docstring(node)) :])
        if result == TYPES[None]:
            self.builder.ret_void()
        elif isinstance(node.body[-1], ast.Return):
            self.builder.unreachable()
        else:
            raise TypeError(f"The kernel {node.name} must end by returning its value.")

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self._assign(target, value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, self.visit(ast.BinOp(node.target, node.op, node.value)))

    def visit_Return(self, node: ast.Return) -> None:
        if node.value is None:
            self.builder.ret_void()
        else:
            value = self.visit(node.value)
            self.builder.ret(cast(self.builder, value, self.function.return_value.type))
        self._begin_dead_code()

    def visit_Continue(self, node: ast.Continue) -> None:
        self.builder.branch(self.loops[-1][0])
        self._begin_dead_code()

    def visit_Break(self, node: ast.Break) -> None:
        self.builder.branch(self.loops[-1][1])
        self._begin_dead_code()

    def visit_If(self, node: ast.If) -> None:
        with self.builder.if_else(self._truth(node.test)) as branches:
            for branch, body in zip(branches, (node.body, node.orelse), strict=True):
                with branch:
                    self._run(body)

    def visit_While(self, node: ast.While) -> None:
        self._loop(node, lambda: self._truth(node.test))

    def visit_For(self, node: ast.For) -> None:
        if not isinstance(node.iter, ast.Call) or self.visit(node.iter.func) is not range:
            self.generic_visit(node.iter)
        assert isinstance(node.iter, ast.Call)
        builder, bounds = self.builder, [self.visit(part) for part in node.iter.args]
        start, stop, step = [*([INT(0)] * (len(bounds) == 1)), *bounds, INT(1)][:3]
        counter = new_variable(builder, start)

        def advance() -> Any:
            at = builder.load(counter)
            builder.store(operate(builder, ast.Add, at, step), counter)
            ends = (compare(builder, relation, at, stop) for relation in (ast.Lt, ast.Gt))
            goes_on = builder.select(compare(builder, ast.Gt, step, INT(0)), *ends)
            with builder.if_then(goes_on):
                self._assign(node.target, at)
            return goes_on

        self._loop(node, advance)

    def visit_Constant(self, node: ast.Constant) -> Any:
        return _lift(node.value)

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id in self.variables:
            return self.builder.load(self.variables[node.id])
        return _lift(self.names[node.id])

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        if inspect.ismodule(owner):
            return _lift(getattr(owner, node.attr))
        place = [INT32(0), INT32(owner.type.pointee.names.index(node.attr))]
        return self.builder.load(self.builder.gep(owner, place, inbounds=True))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        return self.builder.load(self._item(node))

    def visit_Tuple(self, node: ast.Tuple) -> Any:
        parts = [self.visit(part) for part in node.elts]
        whole = ir.LiteralStructType([part.type for part in parts])(ir.Undefined)
        for i, part in enumerate(parts):
            whole = self.builder.insert_value(whole, part, i)
        return whole

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return operate(self.builder, type(node.op), self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.builder.not_(self._truth(node.operand))
        if not isinstance(node.op, ast.USub):
            self.generic_visit(node)
        value = self.visit(node.operand)
        return operate(self.builder, ast.Sub, value.type(0), value)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            self.generic_visit(node)
        sides = self.visit(node.left), self.visit(node.comparators[0])
        return compare(self.builder, type(node.ops[0]), *sides)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        first, *rest = node.values
        if not rest:
            return self._truth(first)
        others, is_or = ast.BoolOp(node.op, rest), isinstance(node.op, ast.Or)
        branches = (ast.Constant(True), others) if is_or else (others, ast.Constant(False))
        return self.visit(ast.IfExp(first, *branches))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        builder, found = self.builder, []
        with builder.if_else(self._truth(node.test)) as branches:
            for branch, part in zip(branches, (node.body, node.orelse), strict=True):
                with branch:
                    found.append((self.visit(part), builder.block))
        result = builder.phi(common_type(*(value.type for value, _ in found)))
        for value, block in found:
            with builder.goto_block(block):
                result.add_incoming(cast(builder, value, result.type), block)
        return result

    def visit_Call(self, node: ast.Call) -> Any:
        if node.keywords:
            self.generic_visit(node)
        called, arguments = self.visit(node.func), [self.visit(part) for part in node.args]
        if emit := called.emit if isinstance(called, Intrinsic) else FUNCTIONS.get(called):
            return emit(self.builder, *arguments)
        function = translate(called, self.function.module)
        pairs = zip(arguments, function.args, strict=True)
        return self.builder.call(function, [cast(self.builder, a, b.type) for a, b in pairs])

    def _run(self, body: list[ast.stmt]) -> None:
        for statement in body:
            self.visit(statement)

    def _begin_dead_code(self) -> None:
        self.builder.position_at_end(self.builder.append_basic_block())

    def _truth(self, node: ast.expr) -> Any:
        return cast(self.builder, self.visit(node), BOOL)

    def _item(self, node: ast.Subscript) -> Any:
        pointer, index = self.visit(node.value), self.visit(node.slice)
        return self.builder.gep(pointer, [cast(self.builder, index, INT)], inbounds=True)

    def _assign(self, target: ast.expr, value: Any) -> None:
        builder = self.builder
        if isinstance(target, ast.Tuple) and len(target.elts) == len(value.type):
            for i, part in enumerate(target.elts):
                self._assign(part, builder.extract_value(value, i))
        elif isinstance(target, ast.Subscript):
            place = self._item(target)
            builder.store(cast(builder, value, place.type.pointee), place)
        elif isinstance(target, ast.Name):
            if target.id not in self.variables:
                self.variables[target.id] = new_variable(builder, value)
            if (kind := self.variables[target.id].type.pointee) != value.type:
                raise TypeError(f"A kernel's {target.id} is {kind}, and cannot be {value.type}.")
            builder.store(value, self.variables[target.id])
        else:
            self.generic_visit(target)

    def _loop(self, node: ast.For | ast.While, goes_on: Callable[[], Any]) -> None:
        if node.orelse:
            self.generic_visit(node)
        builder = self.builder
        test, body, again, end = (builder.append_basic_block() for _ in range(4))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(goes_on(), body, end)
        builder.position_at_end(body)
        self.loops.append((again, end))
        self._run(node.body)
        self.loops.pop()
        builder.branch(again)
        builder.position_at_end(again)
        _forbid_unrolling(builder.branch(test))
        # A call costs little beside a loop, and LLVM is quicker on small functions.
        self.function.attributes.add("noinline")
        builder.position_at_end(end)


def _lift(value: Any) -> Any:
    """Turn a number into a constant. A module or a function stays as it is."""
    return TYPES[type(value)](np.asarray(value).item()) if type(value) in TYPES else value


def common_type(a: Any, b: Any) -> Any:
    if a == b:
        return a
    return INT if isinstance(a, ir.IntType) and isinstance(b, ir.IntType) else FLOAT


def cast(builder: Any, value: Any, kind: Any) -> Any:
    """Convert a number. Any other value must be of that ``kind`` already."""
    source, floats = value.type, (FLOAT32, FLOAT)
    if source == kind:
        return value
    if not all(one in floats or isinstance(one, ir.IntType) for one in (source, kind)):
        raise TypeError(f"A kernel cannot convert {source} to {kind}.")
    if kind == BOOL:
        return compare(builder, ast.NotEq, value, source(0))
    if source not in floats and source != INT:
        widen = builder.sext if source == INT32 else builder.zext
        return cast(builder, widen(value, INT), kind)
    if source == INT:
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


def call_external(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call one of LLVM's built-in functions, or one of the C library's."""
    module, signature = builder.module, ir.FunctionType(result, [value.type for value in values])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return builder.call(function, values, fastmath=FAST_MATH if result in (FLOAT, FLOAT32) else ())


def _call_llvm(name: str, builder: Any, *values: Any) -> Any:
    kind = values[0].type
    return call_external(builder, f"llvm.{name}.{kind.intrinsic_name}", kind, *values)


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
    math.log1p: lambda builder, value: call_external(builder, "log1p", FLOAT, value),
}
"""What a kernel may call. Each takes a builder first, and those from ``abs`` on take floats."""
