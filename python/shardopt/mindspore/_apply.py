"""Carries the repairs that `--fix` makes in a dump over to the live net and its source."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from typing import Any

from .._diagnostics import Diagnostic, Edit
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


def find_strategy(found: Diagnostic) -> Edit | None:
    return next((edit for edit in found.edits if edit.kind == "strategy" and edit.after), None)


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
        call = find_strategy(found)
        label = call and LABEL_PATTERN.search(call.subject)
        if graph is not None:
            restore = graph.restore_names
            named = tuple(replace(edit, subject=restore(edit.subject)) for edit in found.edits)
            found = replace(found, fix=found.fix and restore(found.fix), edits=named)
        if found.severity == "error":
            if found.rule != "no-mesh":
                remaining.append(found)
        elif graph is None or not is_repair(found):
            continue
        elif call and label:
            held = graph.primitives[int(label[1])]
            if id(held.primitive) not in paths:
                raise ValueError(f"the result is of another net: this one has no {held.path}")
            strategies[int(label[1])] = _build_strategy(call.after or "", held.primitive)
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
    return any(edit.applied for edit in found.edits)


def write_patch(repairs: list[Diagnostic]) -> str:
    editor = SourceEditor()
    for repair in repairs:
        call = find_strategy(repair)
        op = call and re.fullmatch(r"ops\.(\w+)\((?:\.\.\.)?\)", call.subject)
        if any(edit.kind == "copy" for edit in repair.edits):
            editor.copy_result(repair)
        elif call and op:
            editor.use_primitive(repair, op[1], call.after or "")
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
