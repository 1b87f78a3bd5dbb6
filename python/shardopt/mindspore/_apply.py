"""Carries the repairs that `--fix` makes in a dump over to the live net and its source."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, replace
from typing import Any

from .._diagnostics import Diagnostic
from ._capture import LABEL_PATTERN
from ._cells import import_mindspore, list_primitives
from ._check import CheckResult
from ._patch import SourceEditor


class Patch(str):
    """A unified diff of the repairs that need an edit to the source; empty if none does."""

    # The strategies that were set, by the path of their primitive, such as "blocks.0.mul".
    applied: dict[str, tuple[Any, ...]]
    # The repairs that are in the diff.
    edits: tuple[Diagnostic, ...]
    # The errors that nothing repairs.
    remaining: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class ShardCall:
    """The `RECEIVER.shard(STRATEGY)` that a fix asks for."""

    receiver: str
    strategy: str


def find_shard_call(fix: str) -> ShardCall | None:
    start = re.search(r"(\S+?)\.shard\(", fix)
    if start is None:
        return None
    depth = 1
    for token in re.finditer(r'"(?:\\.|[^"\\])*"|[()]', fix[start.end() :]):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0:
            return ShardCall(start[1], fix[start.end() : start.end() + token.start()])
    return None


def apply(net: Any, result: CheckResult) -> Patch:
    """Sets the suggested strategies on the primitives of `net`, which `result` came from.

    No file is changed. What no strategy can mend, such as a bare `+` or a reshape at a stage
    border, is returned as a patch to read.
    """
    paths = {id(held.primitive): held.path for held in list_primitives(net)}
    graph = result._graph
    strategies: dict[int, tuple[Any, ...]] = {}
    edits, remaining = [], [found for found in result.errors if found.rule == "no-mesh"]
    for found in result.find_repairs():
        call = find_shard_call(found.fix or "")
        label = call and LABEL_PATTERN.search(call.receiver)
        if graph is not None:
            found = replace(found, fix=found.fix and graph.restore_names(found.fix))
        if found.severity == "error":
            if found.rule != "no-mesh":
                remaining.append(found)
        elif graph is None or not is_repair(found):
            continue
        elif call and label:
            held = graph.primitives[int(label[1])]
            if id(held.primitive) not in paths:
                raise ValueError(f"the result is of another net: this one has no {held.path}")
            strategies[int(label[1])] = _build_strategy(call.strategy, held.primitive)
        else:
            edits.append(found)

    patch = Patch(write_patch(edits))
    patch.applied, patch.edits, patch.remaining = {}, tuple(edits), tuple(remaining)
    for index, strategy in strategies.items():
        assert graph is not None
        primitive = graph.primitives[index].primitive
        # The fix replaces the whole call, but a second call would leave what the first has set.
        for name in {"in_strategy", "in_layout", "out_strategy", "out_layout"} & {*primitive.attrs}:
            primitive.del_prim_attr(name)
        primitive.shard(strategy)
        patch.applied[paths[id(primitive)]] = strategy
    return patch


def is_repair(found: Diagnostic) -> bool:
    return "the model still needs this edit" in found.message


def write_patch(repairs: list[Diagnostic]) -> str:
    editor = SourceEditor()
    for repair in repairs:
        call = find_shard_call(repair.fix or "")
        op = call and re.fullmatch(r"ops\.(\w+)\((?:\.\.\.)?\)", call.receiver)
        if repair.rule == "reshape-border":
            editor.copy_result(repair)
        elif call and op:
            editor.use_primitive(repair, op[1], call.strategy)
        else:
            editor.comment(repair)
    return editor.write_diff()


def _build_strategy(text: str, primitive: Any) -> tuple[Any, ...]:
    """Reads tuples of counts, or of `layout(...)` calls on the primitive's own device matrix."""

    def build(entry: ast.expr) -> object:
        if not isinstance(entry, ast.Call):
            return ast.literal_eval(entry)
        own = next(layout for layout in primitive.attrs["in_layout"] if isinstance(layout, dict))
        matrix = import_mindspore().Layout(tuple(own["device_matrix"]), tuple(own["alias_name"]))
        return matrix(*map(ast.literal_eval, entry.args))

    entries = ast.parse(text, mode="eval").body
    assert isinstance(entries, ast.Tuple)
    return tuple(map(build, entries.elts))
