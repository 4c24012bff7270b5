"""Spelling statements and functions."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ferrule.codegen.expressions import ATOMIC, SUM, Expressions, Needs
from ferrule.codegen.linkage import Linkage, Routine
from ferrule.codegen.parts import Parts, variables_read
from ferrule.codegen.syntax import CNamer, c_type, comment, declaration, wrapped
from ferrule.core import free_variables
from ferrule.errors import IRError
from ferrule.ir import (
    Allocate,
    AllocateConst,
    Block,
    Buffer,
    BufferType,
    Call,
    Check,
    Evaluate,
    Expr,
    For,
    GlobalVar,
    If,
    Let,
    ScalarType,
    Schedule,
    Stmt,
    Storage,
    Store,
    Var,
    While,
    as_dim,
    i32,
    show,
)
from ferrule.ir.machine import ShortIndex
from ferrule.ir.spans import merge_spans

CONTEXT = "const ferrule_context *context"
_INDENT = "    "


class FunctionWriter:
    """Writes one routine, preceded by a function for each of its parts and parallel loops."""

    def __init__(self, linkage: Linkage, routine: Routine, needs: Needs) -> None:
        self._linkage, self._routine = linkage, routine
        self._namer = CNamer(linkage.names)
        self.spell = Expressions(linkage, self._namer, needs)
        self._before: list[str] = []
        self._read: set[Expr] = set()
        self._launches = self._parts_written = 0

    def prototype(self, tail: str = ";") -> list[str]:
        """The routine's declaration."""
        routine = self._routine
        params = [CONTEXT] if routine.needs_context else []
        params += map(self._parameter, (*routine.function.symbols, *routine.function.params))
        return wrapped(
            f"{'int' if routine.faults else 'void'} {routine.name}", params or ["void"], tail
        )

    def definition(self) -> list[str]:
        """The routine's C."""
        routine = self._routine
        head = self.prototype(" {")
        function = routine.function
        self._read = variables_read(function.body)
        body = self._opening()
        if routine.parts is None:
            body += self._body(function.body)
        else:
            body += [*self._open_frame(routine.parts), *self._body(routine.parts.body)]
            self.spell.shared = set()
        return [*self._before, *self._description(), *head, *body, *self._closing(), "}"]

    def _opening(self) -> list[str]:
        function = self._routine.function
        return self._unused((*function.symbols, *function.params), _INDENT)

    def _closing(self) -> list[str]:
        return []

    def _passed_on(self) -> dict[str, str]:
        """The declaration of each parameter that a part takes besides the frame, by its name."""
        return {"context": CONTEXT} if self._routine.needs_context else {}

    def _kept_in_frame(self, parts: Parts) -> Iterable[Var]:
        return parts.shared

    def _body(self, block: Block) -> list[str]:
        lines = self.block(block, _INDENT)
        return [*lines, f"{_INDENT}return 0;"] if self._routine.faults else lines

    def _open_frame(self, parts: Parts) -> list[str]:
        """Defines a struct of the variables that the parts share, and puts the parameters in it."""
        spell, tag = self.spell, f"struct {self._routine.name}_frame"
        shared = {var: parts.shared[var] for var in self._kept_in_frame(parts)}
        spell.frame, spell.shared = self._namer.fresh("frame"), set(shared)
        fields = [
            self._local(var)
            if isinstance(source, Allocate)
            else declaration(var.type, spell.name(var))
            for var, source in shared.items()
        ]
        self._before += [
            *comment(f"What the parts of {self._routine.name} share"),
            f"{tag} {{",
            *(f"{_INDENT}{field};" for field in fields or ["char nothing"]),
            "};",
            "",
        ]
        params = (var for var, source in shared.items() if source is None)
        return [
            f"{_INDENT}{tag} {spell.frame}[1];",
            *(f"{_INDENT}{spell.place(var)} = {spell.name(var)};" for var in params),
        ]

    def _part(self, block: Block, indent: str) -> list[str]:
        """Moves statements into a function. It isn't static, or it would be inlined again."""
        routine, frame = self._routine, self.spell.frame
        self._parts_written += 1
        name = f"{routine.name}_part_{self._parts_written}"
        passed = {**self._passed_on(), frame: f"struct {routine.name}_frame *{frame}"}
        args, params = list(passed), list(passed.values())
        with self._namer.scope():
            body = self._body(block)
        self._before += [
            *wrapped(f"{'int' if routine.faults else 'void'} {name}", params, " {"),
            f"{_INDENT}{', '.join(f'(void){arg}' for arg in args)};",
            *body,
            "}",
            "",
        ]
        return self._invoke(name, args, 0 if routine.faults else None, indent)

    def _unused(self, variables: Iterable[Var], indent: str) -> list[str]:
        """Casts to void the variables that no statement reads, to avoid warnings."""
        return [f"{indent}(void){self.spell.name(v)};" for v in variables if v not in self._read]

    def _nested(self, block: Block, indent: str) -> list[str]:
        with self._namer.scope():
            return self.block(block, indent + _INDENT)

    def _description(self) -> list[str]:
        buffers = [p for p in self._routine.function.params if isinstance(p, Buffer)]
        types = (
            f"{self.spell.name(p)}: {p.dtype}{show(p.shape)}" for p in buffers if p.name != "arena"
        )
        sources = merge_spans(self._routine.callers)
        return [
            *(comment(", ".join(map(str, sources))) if sources else ()),
            *comment(", ".join(types)),
        ]

    def _parameter(self, var: Var) -> str:
        return declaration(var.type, self.spell.name(var), restrict=True)

    def block(self, block: Block, indent: str) -> list[str]:
        """The lines of a block's statements."""
        return [line for statement in block.body for line in self._statement(statement, indent)]

    def definitions(self, lets: Block, indent: str) -> list[str]:
        """The lines of variables that another C function defines, and is sure to read."""
        return [f"{indent}{self._simple(let)};" for let in lets.body]

    def _statement(self, statement: Stmt, indent: str) -> list[str]:
        spell = self.spell
        match statement:
            case Block() if self._routine.parts and statement in self._routine.parts.blocks:
                return self._part(statement, indent)
            case Block():
                return self.block(statement, indent)
            case For(schedule=Schedule.PARALLEL):
                return self._launch(statement, indent)
            case For(_, start, stop):
                return self._loop(statement, spell.text(start), spell.text(stop, SUM), indent)
            case If(condition, then, otherwise):
                lines = [f"{indent}if ({spell.text(condition)}) {{", *self._nested(then, indent)]
                if otherwise.body:
                    lines += [f"{indent}}} else {{", *self._nested(otherwise, indent)]
                return [*lines, f"{indent}}}"]
            case While(condition, body):
                head = f"{indent}while ({spell.text(condition)}) {{"
                return [head, *self._nested(body, indent), f"{indent}}}"]
            case Let(var):
                return [f"{indent}{self._simple(statement)};", *self._unused([var], indent)]
            case AllocateConst(var, data, body):
                address = self._linkage.weight(data, c_type(var.type))
                bound = f"{indent}{self._defined(var)} = {address};"
                return [bound, *self._unused([var], indent), *self.block(body, indent)]
            case Allocate(var, Storage.STACK) if var in spell.shared:
                return []
            case Check(condition, message):
                code = self._routine.codes[statement]
                test = f"{indent}if (!{spell.text(condition, ATOMIC)}) return {code};"
                return [*comment(f"Otherwise, {message}", indent), test]
            case Evaluate(Call(GlobalVar(name)) as call):
                return self._call(call, name, indent)
        return [f"{indent}{self._simple(statement)};"]

    def _simple(self, statement: Stmt) -> str:
        spell = self.spell
        match statement:
            case Let(var, value):
                text = spell.text(value)
                return f"{self._defined(var, const=True)} = {text}"
            case Allocate(var, Storage.STACK):
                return self._local(var)
            case Store(Expr(type=BufferType(element)) as buffer, at, value, count):
                if value.lanes == getattr(element, "lanes", 1):
                    return f"{spell.element(buffer, at)} = {spell.text(value)}"
                args = (spell.address(buffer, at)[0], spell.text(value))
                if count is None:
                    return spell.helper(value.type, "store", *args)
                return spell.helper(value.type, "store_first", *args, spell.text(count))
            case Evaluate(value):
                return spell.text(value)
        raise IRError(f"C has no spelling for `{show(statement)}`; a lowering pass did not run")

    def _defined(self, var: Var, *, const: bool = False) -> str:
        """The left side of a variable's definition."""
        if var in self.spell.shared:
            return self.spell.place(var)
        type_ = ScalarType(i32) if isinstance(var, ShortIndex) else var.type
        return declaration(type_, self.spell.declare(var), const=const)

    def _local(self, var: Var) -> str:
        """Declares a buffer on the stack."""
        assert isinstance(var.type, BufferType)
        length = math.prod(size for size in var.shape if isinstance(size, int))
        self.spell.variables.update([] if var.shape else [var])
        name = self.spell.declare(var)
        return declaration(var.type.element, f"{name}[{length}]" if var.shape else name)

    def _loop(self, loop: For, start: str, stop: str, indent: str) -> list[str]:
        with self._namer.scope():
            first, i = self._defined(loop.var), self.spell.place(loop.var)
            is_unrolled = loop.schedule is Schedule.UNROLLED
            return [
                *([f"{indent}FERRULE_UNROLL({stop})"] if is_unrolled else []),
                f"{indent}for ({first} = {start}; {i} < {stop}; {i}++) {{",
                *self.block(loop.body, indent + _INDENT),
                f"{indent}}}",
            ]

    def _call(self, call: Call, name: str, indent: str) -> list[str]:
        callee = self._linkage.routines[name]
        self.spell.needs.callees[name] = None
        args = [self.spell.text(arg) for arg in call.args]
        if callee.needs_context:
            args.insert(0, "context")
        lines = comment(", ".join(map(str, call.span)), indent) if call.span else []
        offset = self._routine.codes[call] if callee.faults else None
        return lines + self._invoke(callee.name, args, offset, indent)

    def _invoke(self, name: str, args: list[str], offset: int | None, indent: str) -> list[str]:
        """Calls a function. If it can fail, `offset` turns its code into this routine's."""
        if offset is None:
            return wrapped(name, args, ";", indent)
        status = self._namer.fresh("status")
        code = f"{offset} + {status}" if offset else status
        lines = wrapped(f"const int {status} = {name}", args, ";", indent)
        return [*lines, f"{indent}if ({status}) return {code};"]

    def _launch(self, loop: For, indent: str) -> list[str]:
        """Moves the loop into a function of a range, which the context's threads share out."""
        spell, name = self.spell, f"{self._routine.name}_range_{self._launches + 1}"
        self._launches += 1
        inside = loop.replace(stop=loop.start)
        free, read = free_variables(inside), variables_read(inside)
        order = {var: i for i, var in enumerate(self._routine.function.params)}
        captured = sorted((v for v in free if v in read), key=lambda v: order.get(v, -1))
        fields = [CONTEXT, *(declaration(var.type, spell.name(var)) for var in captured)]
        members = ["context", *map(spell.name, captured)]
        values = ["context", *map(spell.text, captured)]
        variables, spell.variables = spell.variables, set()
        range_params = ["int64_t begin", "int64_t end", "int64_t worker"]
        first = "" if as_dim(loop.start) == 0 else f"{spell.text(loop.start, ATOMIC)} + "
        self._before += [
            *wrapped(
                f"static void {name}",
                [CONTEXT, *map(self._parameter, captured), *range_params],
                " {",
            ),
            f"{_INDENT}(void)context, (void)worker;",
            *self._loop(loop, f"{first}begin", f"{first}end", _INDENT),
            "}",
            "",
            f"struct {name}_args {{",
            *(f"{_INDENT}{member};" for member in fields),
            "};",
            "",
            *wrapped(f"static void {name}_task", ["const void *closure", *range_params], " {"),
            f"{_INDENT}const struct {name}_args *args = closure;",
            *wrapped(
                name, [*(f"args->{m}" for m in members), "begin", "end", "worker"], ";", _INDENT
            ),
            "}",
            "",
        ]
        spell.variables = variables
        closure = f"&(struct {name}_args){{{', '.join(values)}}}"
        count = spell.text(loop.stop if as_dim(loop.start) == 0 else loop.stop - loop.start)
        return wrapped(
            "context->parallel_for", ["context", f"{name}_task", closure, count], ";", indent
        )
