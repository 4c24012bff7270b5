"""Statements, functions and modules as text, which `ferrule.parse` reads back."""

from __future__ import annotations

from collections.abc import Iterable

from ferrule.ir import loop
from ferrule.ir.expr import Expr, Symbol, Var
from ferrule.ir.graph import Function
from ferrule.ir.loop import Block, LoopFunction, Stmt
from ferrule.ir.notation import name_text, variable
from ferrule.ir.types import INDEX, Type
from ferrule.ir.value_printer import ValuePrinter, data_text


def show(value: object) -> str:
    """The text of a type, an expression, a statement, a function or a shape."""
    if isinstance(value, Function | LoopFunction):
        return _function_text("main", value)
    out = ValuePrinter(declares=False)
    match value:
        case Stmt():
            _write(out, [value])
        case Expr():
            out.line(out.expression(value))
        case Type():
            out.line(out.type(value))
        case tuple():
            out.line(f"[{', '.join(_brief(out, item) for item in value)}]")
        case _:
            out.line(out.value(value))
    return "\n".join(out.lines)


def _brief(out: ValuePrinter, value: object) -> str:
    if isinstance(value, Expr):
        return out.expression(value)
    return out.type(value) if isinstance(value, Type) else out.value(value)


def show_functions(functions: Iterable[tuple[str, Function | LoopFunction]]) -> str:
    """The text of a module's functions."""
    return "\n".join(f"{_function_text(name, function)}\n" for name, function in functions)


def _function_text(name: str, function: Function | LoopFunction) -> str:
    interface = (*function.params, *function.symbols)
    out = ValuePrinter(declares=True, interface=interface)
    signature = _signature(out, function)
    if out.lines:
        # These lines come before the signature, so they can't rely on what it binds.
        out = ValuePrinter(declares=True, interface=interface)
        for param in function.params:
            out.type(param.type)
        signature = _signature(out, function)
    if isinstance(function, LoopFunction):
        out.line(f"loop {name_text(name)}{signature} {{")
        out.depth += 1
        _write(out, function.body.body)
    else:
        results = f" -> {out.value(function.result_names)}" if function.result_names else ""
        level = "fused" if function.fused else "graph"
        tags = {"backend": function.backend, "composite": function.composite}
        owner = "".join(f" {tag} {out.value(v)}" for tag, v in tags.items() if v is not None)
        out.line(f"{level} {name_text(name)}{signature}{results}{owner} {{")
        out.depth += 1
        _write(out, function.requires)
        out.line(f"return {out.expression(function.body)}")
    return "\n".join([*out.lines, "}"])


def _signature(out: ValuePrinter, function: Function | LoopFunction) -> str:
    symbols = ", ".join(out.binder(symbol, Symbol(symbol.name)) for symbol in function.symbols)
    params = ", ".join(map(out.binder, function.params))
    return f"[{symbols}]({params})" if symbols else f"({params})"


def _write(out: ValuePrinter, statements: Iterable[Stmt]) -> None:
    """Adds the lines of `statements`. What is pending as a string is the line that ends a block."""
    pending: list[Stmt | str] = list(statements)
    pending.reverse()
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            out.depth -= 1
            out.line(item)
            out.depth += item.endswith("{")
            continue
        head, blocks = _statement(out, item)
        out.line(f"{head} {{".lstrip() if blocks else head)
        out.depth += bool(blocks)
        for block, end in zip(reversed(blocks), ("}", "} else {"), strict=False):
            pending += [end, *reversed(block.body)]


def _statement(out: ValuePrinter, node: Stmt) -> tuple[str, list[Block]]:
    """The first line of a statement, and the blocks that follow it."""
    match node:
        case Block():
            return "", [node]
        case loop.Let(var, value):
            text = out.expression(value)
            return f"let {out.binder(var, variable(var.name, value.type))} = {text}", []
        case loop.Store(buffer, at, value, count):
            return f"{out.element(buffer, at, 1, count)} = {out.expression(value)}", []
        case loop.Evaluate(value):
            return out.expression(value), []
        case loop.For(var, start, stop, body, schedule, lanes):
            how = schedule.value if lanes is None else f"{schedule.value}({lanes})"
            bounds = f"{out.expression(start)}..{out.expression(stop)}"
            head = f"{how} for {out.binder(var, Var(var.name, INDEX))} in {bounds}"
            return head.removeprefix("serial "), [body]
        case loop.While(condition, body):
            return f"while {out.expression(condition)}", [body]
        case loop.If(condition, then, otherwise):
            blocks = [then, otherwise] if otherwise.body else [then]
            return f"if {out.expression(condition)}", blocks
        case loop.Allocate(buffer, storage):
            return f"{storage.value} {out.binder(buffer)}", []
        case loop.AllocateConst(buffer, data, body, annotations):
            notes = f" with {out.value(annotations)}" if annotations else ""
            return f"const {out.binder(buffer)} = {data_text(data)}{notes}", [body]
        case loop.Check(condition, message):
            return f"check {out.expression(condition)}, {out.value(message)}", []
    return out.record(node), []
