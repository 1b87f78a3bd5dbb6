"""`check`, and the part of it that the launcher shares."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from .._diagnostics import Diagnostic, Note
from .._options import Plan
from .._result import Module, Result
from .._steps import process
from ._capture import Compile, CompileError, Graph, capture
from ._cells import import_mindspore, list_primitives
from ._missing_init import advise_init, find_sharded_cells, has_called_init
from ._settings import Settings, read_settings

# It is named as MindSpore names the file, since that tells which phase it comes from.
_DUMP_NAME = "<dataset_repeat_opt>"


@dataclass(frozen=True, repr=False)
class CheckResult(Result):
    """What `check` found, and what `apply` needs to repair it."""

    _graph: Graph | None = field(default=None, compare=False)
    # The keywords that `shardopt.process` needs beside `module`.
    options: dict[str, object] = field(default_factory=dict)

    @property
    def module(self) -> Module | None:
        """The net's graph, for the other steps; None if MindSpore could not compile it."""
        graph = self._graph
        return Module(graph.restore_names(graph.labelled), _DUMP_NAME) if graph else None

    def find_repairs(self) -> tuple[Diagnostic, ...]:
        """What `--fix` reports, with primitives under their labels."""
        if self._graph is None:
            return self.diagnostics
        labelled = Module(self._graph.labelled, _DUMP_NAME)
        return process(labelled, fix=True, **self.options).diagnostics


def check(
    net: Any,
    *inputs: object,
    devices: int | None = None,
    stages: int | None = None,
    target: str | None = None,
    plan: Plan | None = None,
    werror: bool | Iterable[str] = False,
    ignore: Iterable[str] = (),
) -> CheckResult:
    """Returns every error and warning that `net(*inputs)` would meet on a cluster.

    `net` is a cell or a function. `devices` and `stages` default to what the context, an
    `AutoParallel` wrapper and the cells say. The net, the context and the working folder stay as
    they are.
    """
    ms = import_mindspore()
    if not callable(net):
        raise TypeError(f"the net must be a Cell or a function, not {type(net).__name__}")

    def compile(prepare: Callable[[Any], Any]) -> object:
        return (net if isinstance(net, ms.nn.Cell) else ms.jit(net))(*map(prepare, inputs))

    settings = read_settings(net, devices, stages, target, mode_is_final=False)
    policy = {"werror": werror if isinstance(werror, bool) else _list_rules(werror)}
    result = check_graph(net, compile, settings, plan, {**policy, "ignore": _list_rules(ignore)})
    if has_called_init():
        return result
    cells = [
        replace(found, severity="error") if _is_raised(policy["werror"]) else found
        for found in find_sharded_cells(net, settings.devices)
        if found.severity == "error" or "no-mesh" not in _list_rules(ignore)
    ]
    # One cause gives one error, and that of a cell has the better line.
    is_told = any(found.severity == "error" for found in cells)
    others = [
        _explain_no_mesh(found) if found.rule == "no-mesh" else found
        for found in result.diagnostics
        if not (is_told and found.rule == "no-mesh")
    ]
    return with_diagnostics(result, [*cells, *others])


def _list_rules(rules: Iterable[str]) -> list[str]:
    return rules.split(",") if isinstance(rules, str) else list(rules)


def _is_raised(werror: bool | list[str]) -> bool:
    return werror if isinstance(werror, bool) else "no-mesh" in werror


def _explain_no_mesh(found: Diagnostic) -> Diagnostic:
    devices = next(
        (int(e.after) for e in found.edits if e.subject == "--devices" and e.after), None
    )
    message = "the net is sharded here, but the script never called init(), so no devices exist"
    note = Note(f"to check it without a cluster, pass devices={devices or 'N'}")
    return advise_init(replace(found, message=message, notes=(*found.notes, note)), devices)


def with_diagnostics(result: CheckResult, diagnostics: list[Diagnostic]) -> CheckResult:
    ok = not any(found.severity == "error" for found in diagnostics)
    kept = tuple(found for found in diagnostics if ok or found.rule != "assumed")
    return replace(result, ok=ok, diagnostics=kept, data=result.data if ok else b"")


def check_graph(
    net: Any,
    compile: Compile,
    settings: Settings,
    plan: Plan | None,
    policy: dict[str, object],
) -> CheckResult:
    try:
        graph = capture(net, compile, list_primitives(net), settings)
    except CompileError as error:
        return CheckResult(False, (_describe_failure(str(error)),))
    options: dict[str, object] = {
        "devices": settings.devices,
        "stages": settings.stages if settings.devices else None,
        "target": settings.target,
        "plan": plan,
    }
    dump = Module(graph.restore_names(graph.labelled), _DUMP_NAME)
    result = process(dump, verify=True, **options, **policy)
    return CheckResult(result.ok, result.diagnostics, result.data, graph, options)


def _describe_failure(text: str) -> Diagnostic:
    """MindSpore's message is a paragraph, and then sections that include the user's frames."""
    message = re.split(r"\n\s*-{20,}", text)[0].strip()
    frames = re.findall(
        r"^# (?:\d+ )?In file (.+?):(\d+)(?:~\d+)?(?:, (\d+)~)?", text, re.MULTILINE
    )
    framework = import_mindspore().__path__[0]
    own = [frame for frame in frames if not frame[0].startswith(framework)]
    found = Diagnostic("error", "bad-input", f"MindSpore cannot compile the net: {message}")
    if not own:
        return found
    file, line, column = own[-1]
    return replace(found, file=file, line=int(line), column=int(column) + 1 if column else None)
