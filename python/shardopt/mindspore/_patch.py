"""Writes repairs as a diff of the model's source.

An edit is made only where the expression is beyond doubt. Any other repair becomes a comment above
its statement, so the patched file always means what the repairs say, or what it meant before.
"""

from __future__ import annotations

import ast
import difflib
import itertools
import os
import re
from dataclasses import dataclass

from .._diagnostics import Diagnostic, Note
from ._source import SourceFile, find_parents, read_source

_OPERATORS: dict[str, tuple[type[ast.operator], bytes]] = {
    "Add": (ast.Add, b"+"),
    "Sub": (ast.Sub, b"-"),
    "Mul": (ast.Mult, b"*"),
    "Div": (ast.Div, b"/"),
    "RealDiv": (ast.Div, b"/"),
    "FloorDiv": (ast.FloorDiv, b"//"),
    "FloorMod": (ast.Mod, b"%"),
    "Pow": (ast.Pow, b"**"),
}
_RESHAPES = re.compile("reshape|view|flatten", re.IGNORECASE)


class SourceEditor:
    def __init__(self) -> None:
        self._files: dict[str, _FileEditor | None] = {}
        self._unplaced: list[Diagnostic] = []

    def copy_result(self, repair: Diagnostic) -> None:
        file = self._open(repair)
        if not (file and file.copy_result(repair)):
            self.comment(repair)

    def use_primitive(self, repair: Diagnostic, op: str, strategy: str) -> None:
        file = self._open(repair)
        if not (file and file.use_primitive(repair, op, strategy)):
            self.comment(repair)

    def comment(self, repair: Diagnostic) -> None:
        file = self._open(repair)
        if not (file and file.comment(repair)):
            self._unplaced.append(repair)

    def write_diff(self) -> str:
        """`patch` and `git apply` skip the text before the first file."""
        heading = [f"{at.file}:{at.line}: {at.fix}\n" for at in self._unplaced]
        return "".join(heading + [file.write_diff() for file in self._files.values() if file])

    def _open(self, repair: Diagnostic) -> _FileEditor | None:
        name = repair.file or ""
        if name not in self._files:
            source = read_source(name)
            self._files[name] = _FileEditor(source) if source else None
        return self._files[name]


@dataclass(frozen=True, order=True)
class _Edit:
    start: int
    # Among edits at one offset: the inner expression closes first, and the outer one opens first.
    order: tuple[int, int]
    end: int
    text: str


class _FileEditor:
    """Offsets and columns count bytes of UTF-8, as `ast` does."""

    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.text = "".join(source.lines).encode()
        self.starts = [0, *itertools.accumulate(len(line.encode()) for line in source.lines)]
        self.parents = find_parents(source.tree)
        self.edits: set[_Edit] = set()
        self.strategies: dict[ast.AST, str] = {}
        self.taken = set(re.findall(r"\w+", "".join(source.lines)))

    def copy_result(self, repair: Diagnostic) -> bool:
        calls = [node for node in self._find_nodes(repair) if isinstance(node, ast.Call)]
        # A call into the framework may return a tuple, or compute more after its reshape.
        if len(calls) > 1 or any(_is_in_framework(note) for note in repair.notes):
            calls = [call for call in calls if _RESHAPES.search(_get_name(call))]
        if len(calls) != 1:
            return False
        self._close(calls[0], ".copy()")
        return True

    def use_primitive(self, repair: Diagnostic, op: str, strategy: str) -> bool:
        """Turns `a + b`, `a += b` or `ops.add(a, b)` into a call of a primitive that has a name."""
        nodes = [node for node in self._find_nodes(repair) if _computes(node, op, strategy)]
        if len(nodes) != 1:
            return False
        node = nodes[0]
        if node in self.strategies:
            return self.strategies[node] == strategy
        name = self._add_primitive(node, op, strategy)
        if name is None:
            return False
        self.strategies[node] = strategy
        if isinstance(node, ast.Call):
            self._replace(self._start(node.func), self._end(node.func), name)
        elif isinstance(node, ast.AugAssign):
            target = ast.unparse(node.target)
            self._replace_sign(node.target, node.value, op, f" = {name}({target}, ")
            self._close(node, ")")
        elif isinstance(node, ast.BinOp):
            start = self._start(node)
            self.edits.add(_Edit(start, (1, -self._end(node)), start, f"{name}("))
            self._replace_sign(node.left, node.right, op, ", ")
            self._close(node, ")")
        return True

    def comment(self, repair: Diagnostic) -> bool:
        line = repair.line or 0
        holders = [
            node.lineno
            for node in ast.walk(self.source.tree)
            if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
        ]
        if holders:
            remark = " ".join((repair.fix or repair.message).split())
            self._add_line(max(holders), self._get_indent(max(holders)), f"# shard-opt: {remark}")
        return bool(holders)

    def write_diff(self) -> str:
        pieces, done = [], 0
        for edit in sorted(self.edits):
            pieces += [self.text[done : edit.start], edit.text.encode()]
            done = edit.end
        edited = b"".join([*pieces, self.text[done:]]).decode()
        name = os.path.relpath(self.source.name)
        name = self.source.name if name.startswith("..") else name
        after = re.findall(r"[^\n]*\n", edited)
        return "".join(difflib.unified_diff(self.source.lines, after, name, name))

    def _add_primitive(self, use: ast.AST, op: str, strategy: str) -> str | None:
        """Makes the primitive at the end of `__init__`, and returns how `use` can name it."""
        method = use
        while method in self.parents and not isinstance(method, ast.FunctionDef):
            method = self.parents[method]
        owner = self.parents.get(method)
        if not isinstance(owner, ast.ClassDef) or not _is_method(method):
            return None
        constructors = [f for f in owner.body if getattr(f, "name", "") == "__init__"]
        if not constructors or not _is_method(constructor := constructors[-1]):
            return None
        assert isinstance(constructor, ast.FunctionDef)
        first = constructor.body[0]
        if first.lineno == constructor.lineno or any(
            isinstance(node, ast.Return) for node in ast.walk(constructor)
        ):
            return None
        stem = "sharded_" + re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", op).lower()
        names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        name = next(name for name in names if name not in self.taken)
        self.taken.add(name)
        after, indent = (constructor.end_lineno or 0) + 1, self._get_indent(first.lineno)
        if not self._imports_ops():
            self._add_line(after, indent, "from mindspore import ops")
        self._add_line(after, indent, f"self.{name} = ops.{op}().shard({strategy})")
        return f"self.{name}"

    def _imports_ops(self) -> bool:
        return any(
            (alias.asname or alias.name) == "ops"
            for node in self.source.tree.body
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        )

    def _find_nodes(self, at: Diagnostic) -> list[ast.expr | ast.stmt]:
        return [
            node
            for node in ast.walk(self.source.tree)
            if isinstance(node, ast.expr | ast.stmt)
            and (node.lineno, node.col_offset + 1) == (at.line, at.column)
        ]

    def _start(self, node: ast.expr | ast.stmt) -> int:
        return self.starts[node.lineno - 1] + node.col_offset

    def _end(self, node: ast.expr | ast.stmt) -> int:
        return self.starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)

    def _get_indent(self, line: int) -> str:
        text = self.source.lines[line - 1]
        return text[: len(text) - len(text.lstrip())]

    def _replace(self, start: int, end: int, text: str) -> None:
        self.edits.add(_Edit(start, (2, 0), end, text))

    def _replace_sign(self, left: ast.expr, right: ast.expr, op: str, text: str) -> None:
        """Between two operands are only the sign, brackets, spaces and comments."""
        pattern = re.compile(rb"#[^\n]*|( *" + re.escape(_OPERATORS[op][1]) + rb"=? *)")
        between = pattern.finditer(self.text, self._end(left), self._start(right))
        self._replace(*next(match for match in between if match[1]).span(), text)

    def _close(self, node: ast.expr | ast.stmt, text: str) -> None:
        end = self._end(node)
        self.edits.add(_Edit(end, (0, -self._start(node)), end, text))

    def _add_line(self, line: int, indent: str, text: str) -> None:
        start = self.starts[line - 1]
        self.edits.add(_Edit(start, (-1, 0), start, f"{indent}{text}\n"))


def _is_in_framework(note: Note) -> bool:
    return "mindspore" in (note.file or "").split(os.sep)


def _get_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _is_method(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and [a.arg for a in node.args.args[:1]] == ["self"]


def _computes(node: ast.AST, op: str, strategy: str) -> bool:
    """Whether `node` is the primitive `op` on just the inputs that `strategy` describes."""
    if isinstance(node, ast.BinOp | ast.AugAssign):
        is_plain = isinstance(node, ast.BinOp) or isinstance(node.target, ast.Name)
        return is_plain and op in _OPERATORS and isinstance(node.op, _OPERATORS[op][0])
    return (
        isinstance(node, ast.Call)
        and op in _OPERATORS
        and re.fullmatch(rf"(\w+\.)?(ops|F)\.{op}", ast.unparse(node.func), re.IGNORECASE)
        is not None
        and not node.keywords
        and len(node.args) == len(ast.literal_eval(strategy))
    )
