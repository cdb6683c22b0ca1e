"""Running a kernel's syntax tree, so that its branches and loops become LLVM's."""

import ast
import builtins
import inspect
import operator
import textwrap
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from types import CodeType
from typing import Any

from llvmlite import ir

from qdp.backends.native.language.functions import FUNCTIONS
from qdp.backends.native.language.joins import Join, LoopHead, Variables, fork, native
from qdp.backends.native.language.routines import IS_INLINED
from qdp.backends.native.language.values import (
    ADDRESS,
    BOOL,
    BYTE,
    INT64,
    Native,
    Pointer,
    TranslationError,
    Value,
    cast,
    emitting,
    mapped,
    on_stack,
    select,
)

_OPERATORS = {
    getattr(ast, node): getattr(operator, name)
    for node, name in zip(
        "Add Sub Mult Div FloorDiv Mod Pow LShift RShift BitAnd BitOr BitXor USub Invert "
        "Lt LtE Gt GtE Eq NotEq".split(),
        "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor neg invert "
        "lt le gt ge eq ne".split(),
        strict=True,
    )
}
_RESULT = "the result"
_SLOT_BYTES = 8  # For each scalar or lane that a routine returns.
# The native function of each routine and its argument types, with an example of its result.
_Written = dict[Any, tuple[Any, Any]]


def module_for(kernel: Callable[[int], Any], symbol: str) -> str:
    """LLVM's text for a C function of one int64. It returns the kernel's integer, or 0."""
    function = ir.Function(ir.Module(), ir.FunctionType(INT64.llvm, [INT64.llvm]), symbol)
    with _writing(function) as builder:
        result = _Call(kernel, {}).run([Value(function.args[0], INT64)])
        builder.ret(cast(0 if result is None else result, INT64).llvm)
    return str(function.module)


@contextmanager
def _writing(function: Any) -> Iterator[Any]:
    """The first block holds only room on the stack."""
    function.attributes.add("nounwind")
    builder, body = ir.IRBuilder(function.append_basic_block()), function.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    token = emitting.set(builder)
    try:
        yield builder
    finally:
        emitting.reset(token)


def _natives_in(item: Any) -> list[Native]:
    leaves = list[Any]()
    mapped(leaves.append, item)
    return [leaf for leaf in leaves if isinstance(leaf, Native)]


def _call_routine(routine: Any, arguments: tuple[Any, ...], written: _Written) -> Any:
    """A routine leaves its results in its caller's memory, since its type comes before its body."""
    builder, arguments = emitting.get(), native(arguments)
    given = [item.llvm for item in _natives_in(arguments)]
    types = mapped(lambda x: (type(x), x.layout) if isinstance(x, Native) else x, arguments)
    if (routine, types) not in written:
        signature = ir.FunctionType(ir.VoidType(), [ADDRESS, *(item.type for item in given)])
        name = builder.module.get_unique_name(routine.__name__)
        function = ir.Function(builder.module, signature, name)
        function.linkage, (room, *rest) = "internal", function.args
        with _writing(function) as own:
            inner = mapped(partial(_next_like, iter(rest)), arguments)
            result = native(_Call(routine, written).run(inner))
            for place, item in _places(room, result):
                own.store(item.llvm, place, align=1)
            own.ret_void()
        written[routine, types] = function, result
    function, result = written[routine, types]
    room = on_stack(BYTE, sum(map(_bytes_of, _natives_in(result)))).llvm
    builder.call(function, [room, *given])
    found = [builder.load(at, align=1, typ=item.llvm.type) for at, item in _places(room, result)]
    return mapped(partial(_next_like, iter(found)), result)


def _next_like(values: Iterator[Any], item: Any) -> Any:
    return type(item)(next(values), item.layout) if isinstance(item, Native) else item


def _bytes_of(item: Native) -> int:
    return _SLOT_BYTES * ((isinstance(item, Value) and item.layout.width) or 1)


def _places(room: Any, result: Any) -> Iterator[tuple[Any, Native]]:
    place = Pointer(room, BYTE)
    for item in _natives_in(result):
        yield place.llvm, item
        place += _bytes_of(item)


@cache
def _definition(code: CodeType) -> Any:
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body
    return ast.increment_lineno(tree, code.co_firstlineno - 1)


def _assigned_in(loop: ast.stmt) -> set[str]:
    names = (node for node in ast.walk(loop) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


class _Call(ast.NodeVisitor):
    """One call of a function. Where its code cannot be reached, there are no variables."""

    def __init__(self, function: Any, written: _Written) -> None:
        self._code, self._written = function.__code__, written
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        enclosed = dict(zip(self._code.co_freevars, cells, strict=True))
        self._constants = ChainMap(enclosed, function.__globals__, vars(builtins))
        self._variables: Any = None
        self._end, self._loops = Join(), list[tuple[Join, Join]]()

    def run(self, arguments: Sequence[Any]) -> Any:
        names = self._code.co_varnames[: self._code.co_argcount]
        self._variables = dict(zip(names, arguments, strict=True))
        self._run(_definition(self._code).body)
        self._end.go(None if self._variables is None else {_RESULT: None})
        return _result_at(self._end)

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            try:
                if self._variables is not None:
                    self.visit(statement)
            except Exception as error:
                error.add_note(f"at line {statement.lineno} of {self._code.co_filename}")
                raise

    def _leave(self, join: Join) -> None:
        join.go(self._variables)
        self._variables = None

    def generic_visit(self, node: ast.AST) -> None:
        raise TranslationError(f"a kernel cannot have a {type(node).__name__}")

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Return(self, node: ast.Return) -> None:
        self._variables = {_RESULT: node.value and self.visit(node.value)}
        self._leave(self._end)

    def visit_Continue(self, node: ast.Continue) -> None:
        self._leave(self._loops[-1][0])

    def visit_Break(self, node: ast.Break) -> None:
        self._leave(self._loops[-1][1])

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self._assign(target, value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        value = _OPERATORS[type(node.op)](self.visit(node.target), self.visit(node.value))
        self._assign(node.target, value)

    def _assign(self, target: Any, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._variables[target.id] = value
        elif isinstance(target, ast.Attribute):
            setattr(self.visit(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            self.visit(target.value)[self.visit(target.slice)] = value
        else:
            for part, item in zip(target.elts, value, strict=True):
                self._assign(part, item)

    def visit_If(self, node: ast.If) -> None:
        if not isinstance(condition := self.visit(node.test), Native):
            self._run(node.body if condition else node.orelse)
            return
        otherwise, before, after = fork(condition), dict(self._variables), Join()
        self._run(node.body)
        self._leave(after)
        emitting.get().position_at_end(otherwise)
        self._variables = before
        self._run(node.orelse)
        self._leave(after)
        self._variables = after.arrive()

    def visit_While(self, node: ast.While) -> None:
        self._loop(node, set(), partial(self.visit, node.test))

    def visit_For(self, node: ast.For) -> None:
        call: Any = node.iter
        if not (isinstance(call, ast.Call) and self.visit(call.func) is range):
            after = Join()
            for item in tuple.__iter__(self.visit(node.iter)):
                if self._variables is not None:
                    self._assign(node.target, item)
                    self._round(node, after)
            self._leave(after)
            self._variables = after.arrive()
            return
        limits, counter = list(map(self.visit, call.args)), f"counter {len(self._loops)}"
        start, stop, step = ([0, *limits, 1] if len(limits) == 1 else [*limits, 1])[:3]
        self._variables[counter] = cast(start, INT64)

        def advance() -> Any:
            count = self._variables[counter]
            self._variables[counter] = count + step
            self._assign(node.target, count)
            return count < stop if step > 0 else count > stop

        self._loop(node, {counter}, advance)
        # Here it would be one step past the value that Python leaves it at.
        for name in _assigned_in(node.target):  # type: ignore[arg-type]
            (self._variables or {}).pop(name, None)

    def _loop(self, node: ast.For | ast.While, own: set[str], goes_on: Callable[[], Any]) -> None:
        head, after = LoopHead(self._variables, _assigned_in(node) | own), Join()
        self._variables = dict(head.variables)
        if (condition := goes_on()) is not True:
            done, body = fork(condition), emitting.get().block
            emitting.get().position_at_end(done)
            after.go(self._variables)
            emitting.get().position_at_end(body)
        self._round(node, after)
        if self._variables is not None:
            head.repeat(self._variables)
        self._variables = after.arrive()

    def _round(self, node: ast.For | ast.While, after: Join) -> None:
        if node.orelse:
            raise TranslationError("a loop cannot have an else")
        self._loops.append((Join(), after))
        self._run(node.body)
        end, _ = self._loops.pop()
        self._leave(end)
        self._variables = end.arrive()

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id not in self._code.co_varnames:
            return self._constants[node.id]
        if node.id not in self._variables:
            raise TranslationError(f"{node.id} does not have one type on every path to here")
        return self._variables[node.id]

    def visit_Tuple(self, node: ast.Tuple) -> Any:
        return tuple(map(self.visit, node.elts))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return getattr(self.visit(node.value), node.attr)

    def visit_Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        items, index = self.visit(node.value), self.visit(node.slice)
        if not (isinstance(items, tuple) and isinstance(index, Native)):
            return items[index]
        found = items[0]
        for number, item in enumerate(items[1:], 1):
            found = select(index == number, item, found)
        return found

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not):
            return cast(operand, BOOL) ^ True if isinstance(operand, Native) else not operand
        return _OPERATORS[type(node.op)](operand)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return _OPERATORS[type(node.op)](self.visit(node.left), self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> Any:
        def rest(left: Any, place: int) -> Any:
            right = self.visit(node.comparators[place])
            holds = _OPERATORS[type(node.ops[place])](left, right)
            is_last = place + 1 == len(node.ops)
            return (
                holds if is_last else _either(holds, lambda: rest(right, place + 1), lambda: holds)
            )

        return rest(self.visit(node.left), 0)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        def rest(first: ast.expr, *others: ast.expr) -> Any:
            value = self.visit(first)
            if not others:
                return value
            if isinstance(node.op, ast.And):
                return _either(value, partial(rest, *others), lambda: value)
            return _either(value, lambda: value, partial(rest, *others))

        return rest(*node.values)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        ways = partial(self.visit, node.body), partial(self.visit, node.orelse)
        return _either(self.visit(node.test), *ways)

    def visit_Call(self, node: ast.Call) -> Any:
        function, arguments = self.visit(node.func), tuple(map(self.visit, node.args))
        if node.keywords:
            raise TranslationError("a kernel's calls take no keywords")
        if IS_INLINED.get(function):
            return _Call(function, self._written).run(arguments)
        if function in IS_INLINED:
            return _call_routine(function, arguments, self._written)
        is_native = function in FUNCTIONS and _natives_in(arguments)
        return (FUNCTIONS[function] if is_native else function)(*arguments)


def _either(condition: Any, chosen: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if not isinstance(condition, Native):
        return chosen() if condition else otherwise()
    other_block, after = fork(condition), Join()
    after.go({_RESULT: chosen()})
    emitting.get().position_at_end(other_block)
    after.go({_RESULT: otherwise()})
    return _result_at(after)


def _result_at(join: Join) -> Any:
    variables: Variables = join.arrive() or {}
    if _RESULT not in variables:
        raise TranslationError("the results differ in type")
    return variables[_RESULT]
