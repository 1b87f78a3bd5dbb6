"""Runs a training script up to the first compile of its model, and checks that model."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from .._diagnostics import Diagnostic, format_diagnostics
from .._result import Result
from .._steps import verify
from ._apply import apply
from ._capture import Compile
from ._cells import get_stage, import_mindspore, is_cell_sharded, list_cells, list_primitives
from ._check import CheckResult, check_graph, with_diagnostics
from ._cluster import Cluster
from ._missing_init import advise_init, has_called_init
from ._settings import GRAPH_PARALLEL_MODES, find_wrapper, get_target, read_settings, read_stages


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m shardopt.mindspore", description=__doc__)
    add = parser.add_argument
    add("--devices", type=parse_count, required=True, metavar="N", help="devices over all stages")
    add("--stages", type=parse_count, metavar="K", help="replaces the script's pipeline_stages")
    add("--target", help="mindspore[-gpu][@VERSION]; by default the installed release")
    add("--diagnostics", choices=["text", "json", "sarif"], default="text")
    add("--diagnostics-file", type=Path, metavar="FILE", help="in place of standard error")
    add("--werror", metavar="RULES", help="=RULES raises those warnings, and alone it raises all")
    add("--ignore", metavar="RULES", help="silences the warnings and remarks of these rules")
    add("--patch", type=Path, metavar="FILE", help="writes the repairs that need a source edit")
    add("script", type=Path)
    add("arguments", nargs=argparse.REMAINDER, help="passed to the script")
    # As in shard-opt, a bare --werror takes no value. The script may have an option of that name.
    words = sys.argv[1:]
    options = parser.parse_args(["--werror=" if word == "--werror" else word for word in words])
    options.arguments = words[len(words) - len(options.arguments) :]
    if not options.script.is_file():
        parser.error(f"cannot read the script {options.script}")
    # The script may change the working folder.
    for name in ("script", "diagnostics_file", "patch"):
        setattr(options, name, getattr(options, name) and getattr(options, name).absolute())
    return options


class Launcher:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.cluster = Cluster(options.devices)
        self.is_compiling = False
        # Training frameworks redirect `sys.stderr` to their logs.
        self.errors = os.fdopen(os.dup(2), "w", encoding="utf-8")

    def run(self) -> NoReturn:
        self.cluster.install()
        cell_executor = type(import_mindspore().nn.cell._cell_graph_executor)
        self._intercept(cell_executor, lambda _, cell, *args: cell)
        # Releases keep the executors in different modules.
        api = sys.modules[cell_executor.__module__]
        jit = getattr(api, "_JitExecutor", None) or api._MindsporeFunctionExecutor
        self._intercept(jit, lambda executor, *args: _get_jit_subject(executor))

        script = str(self.options.script)
        sys.argv = [script, *self.options.arguments]
        sys.path[0] = os.path.dirname(script)
        ending = "ended without compiling a model in graph mode"
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as exit:
            if exit.code:
                ending = f"exited with {exit.code!r} before it compiled a model"
        except Exception as error:
            traceback.print_exc(file=self.errors)
            ending = f"raised {type(error).__name__} before it compiled a model"
        message = f"the script {ending}, so nothing was checked"
        self._finish(Result(False, (Diagnostic("error", "bad-input", message, script),)))

    def _intercept(self, executor: Any, get_net: Callable[..., Any]) -> None:
        original = executor.compile

        def compile(*args: Any, **keywords: Any) -> Any:
            if self.is_compiling:
                return original(*args, **keywords)
            net = get_net(*args)
            with self._compiling():
                if _is_model(net):
                    self._check(net, lambda prepare: original(*map(prepare, args), **keywords))
                with _on_one_device():
                    return original(*args, **keywords)

        executor.compile = compile

    @contextmanager
    def _compiling(self) -> Iterator[None]:
        self.is_compiling = True
        try:
            yield
        finally:
            self.is_compiling = False

    def _check(self, net: Any, compile: Compile) -> NoReturn:
        options = self.options
        target = options.target or get_target(self.cluster.device)
        stages = options.stages or read_stages(net)
        settings = read_settings(net, options.devices, stages, target, mode_is_final=True)
        policy = {"werror": options.werror == "" or options.werror, "ignore": options.ignore}
        result = check_graph(net, compile, settings, None, policy)
        if options.devices > 1 and not has_called_init():
            result = with_diagnostics(result, [self._describe_init(result), *result.diagnostics])
        elif mismatch := settings.splits_graph and self._compare_device_counts():
            result = with_diagnostics(result, [mismatch, *result.diagnostics])
        if options.patch:
            self._write(options.patch, apply(net, result))
        self._finish(result)

    def _compare_device_counts(self) -> Diagnostic | None:
        context, devices = _get_parallel_context(), self.options.devices
        if not context.get_device_num_is_set() or context.get_device_num() == devices:
            return None
        message = (
            f"the script sets device_num={context.get_device_num()}, but the job has {devices}"
        )
        fix = "leave device_num out, so that MindSpore takes the size of the cluster"
        return Diagnostic("error", "world-size", message, str(self.options.script), fix=fix)

    def _describe_init(self, result: CheckResult) -> Diagnostic:
        """Without a count of devices, the verifier points at the first thing that is sharded."""
        message = "the script never called init(), so each process would see one device"
        found = Diagnostic("error", "no-mesh", message, str(self.options.script))
        if result.module is not None:
            places = [error for error in verify(result.module).errors if error.rule == "no-mesh"]
            if places:
                found = replace(
                    places[0], message=f"the net is sharded here, but {message}", notes=()
                )
        return advise_init(found, self.options.devices)

    def _write(self, path: Path, text: str) -> None:
        try:
            path.write_text(text, "utf-8")
        except OSError as error:
            print(f"error: cannot write {path}: {error.strerror}", file=self.errors)
            self._exit(1)

    def _finish(self, result: Result) -> NoReturn:
        text = format_diagnostics(result.diagnostics, self.options.diagnostics)
        if self.options.diagnostics_file:
            self._write(self.options.diagnostics_file, text)
        else:
            self.errors.write(text)
        if self.options.diagnostics == "text":
            print(f"{self.options.script.name}: {result.summary}", file=self.errors)
        self._exit(0 if result else 1)

    def _exit(self, status: int) -> NoReturn:
        """An exception would run the script's handlers, which may save a checkpoint or retry."""
        for stream in (sys.stdout, sys.stderr, self.errors):
            stream.flush()
        for worker in multiprocessing.active_children():
            worker.kill()
        os._exit(status)


def _get_jit_subject(executor: Any) -> Any:
    return executor.obj if isinstance(executor.obj, import_mindspore().nn.Cell) else executor.fn


def _is_model(net: Any) -> bool:
    """A script also compiles helpers, and MindSpore itself does while it builds a model."""
    if not isinstance(net, import_mindspore().nn.Cell) and net.__module__.startswith("mindspore."):
        return False
    cells = [cell for _, cell in list_cells(net)]
    if (
        isinstance(net, import_mindspore().nn.Cell)
        and "skip_auto_parallel_compile" in net.get_flags()
    ):
        return False
    return (
        any(cell.parameters_dict(recurse=False) for cell in cells)
        or any(is_cell_sharded(cell) or get_stage(cell) is not None for cell in cells)
        or any({"in_strategy", "in_layout"} & set(h.primitive.attrs) for h in list_primitives(net))
        or find_wrapper(net) is not None
    )


def _get_parallel_context() -> Any:
    return import_mindspore("mindspore.parallel._auto_parallel_context").auto_parallel_context()


@contextmanager
def _on_one_device() -> Iterator[None]:
    """A helper must really run, which on the CPU it can only do unsplit."""
    context = _get_parallel_context()
    handle = context._context_handle
    mode, stages = context.get_parallel_mode(), context.get_pipeline_stages()
    full_batch = context.get_full_batch()
    if mode not in GRAPH_PARALLEL_MODES:
        yield
        return
    handle.set_parallel_mode("stand_alone")
    handle.set_full_batch(False)
    context.set_pipeline_stages(1)
    try:
        yield
    finally:
        handle.set_parallel_mode(mode)
        handle.set_full_batch(full_batch)
        context.set_pipeline_stages(stages)


def main() -> None:
    options = parse_arguments()
    try:
        Launcher(options).run()
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
