"""Gets a net's graph as MindSpore's parallel passes would find it.

A forked child changes the context and the net as it needs, and compiles until MindSpore has
dumped the graph. The caller's process sees nothing of this but the dump.
"""

from __future__ import annotations

import gc
import json
import os
import re
import signal
import stat
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ._cells import HeldPrimitive, get_stage, import_mindspore, list_cells
from ._device import select_device
from ._settings import Settings, find_wrapper

# The last pass before the parallel ones: in recent releases, and in MindSpore 2.0.
_PASSES = ("dataset_repeat_opt", "pre_auto_parallel")
_ERROR_FILE, _LOG_FILE = "error.txt", "log.txt"
_POLL_SECONDS, _MAX_IDLE_SECONDS = 0.02, 60

# Names in a dump are not unique, so each live primitive goes by its index for this compile.
_LABEL = "shardopt_primitive_"
LABEL_PATTERN = re.compile(_LABEL + r"(\d+)")


# Compiles the net, after passing each input through the given function.
Compile = Callable[[Callable[[Any], Any]], object]


class CompileError(Exception):
    """MindSpore failed before it had a graph. The text is its own."""


@dataclass(frozen=True)
class Graph:
    # A dump in which primitives have labels for names.
    labelled: str
    primitives: Sequence[HeldPrimitive]

    def restore_names(self, text: str) -> str:
        return LABEL_PATTERN.sub(lambda label: self.primitives[int(label[1])].name, text)


def capture(
    net: Any, compile: Compile, primitives: Sequence[HeldPrimitive], settings: Settings
) -> Graph:
    try:
        return Graph(_dump("CPU", net, compile, primitives, settings), primitives)
    except CompileError as on_cpu:
        if "-gpu" in settings.target:
            raise
        # Some shapes are legal only on Ascend. The name is enough for that, but it can run nothing,
        # so a net that folds constants needs the CPU.
        try:
            return Graph(_dump("Ascend", net, compile, primitives, settings), primitives)
        except CompileError as on_ascend:
            raise (on_ascend if "CPU" in str(on_cpu).partition("\n")[0] else on_cpu) from None


def _dump(
    device: str, net: Any, compile: Compile, primitives: Sequence[HeldPrimitive], settings: Settings
) -> str:
    with tempfile.TemporaryDirectory(prefix="shardopt-") as name:
        folder = Path(name)

        def work() -> None:
            # Freeing a graph that has run would wait for threads that a fork does not copy.
            gc.disable()
            _prepare_process(folder)
            select_device(device)
            _prepare_context(net, settings, folder)
            _prepare_net(net, primitives, settings)
            gc.freeze()
            gc.enable()
            compile(lambda value: _to_full_batch(value, settings))

        status = _run_forked(work, folder)
        if dump := _find_dump(folder):
            context = json.dumps(settings.context, ensure_ascii=False)
            return f"{dump.read_text('utf-8', 'surrogateescape')}\n# Context: {context}\n"
        if (folder / _ERROR_FILE).exists():
            raise CompileError((folder / _ERROR_FILE).read_text("utf-8", "replace"))
        log = (folder / _LOG_FILE).read_text("utf-8", "replace").strip().splitlines()
        ending = f"its compiler ended with status {status}" if status else "it wrote no graph"
        raise CompileError("\n".join([ending, *log[-5:]]))


def _find_dump(folder: Path) -> Path | None:
    for name in _PASSES:
        # Small graphs that the compiler evaluates on the way may be dumped too.
        if dumps := list(folder.rglob(f"[0-9]*_{name}_*.ir")):
            return max(dumps, key=lambda path: path.stat().st_size)
    return None


def _is_dumped(folder: Path) -> bool:
    """MindSpore makes a dump read-only once it is complete."""
    return any(not p.stat().st_mode & stat.S_IWUSR for p in folder.rglob(f"*_{_PASSES[0]}_*.ir"))


def _run_forked(work: Callable[[], None], folder: Path) -> int:
    (folder / _LOG_FILE).touch()
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings():
        # MindSpore has threads, and restarts them after a fork.
        warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
        child = os.fork()
    if child == 0:
        _run_as_child(work, folder)
    try:
        return _wait_for(child, folder)
    except ChildProcessError:
        # The script ignores SIGCHLD, so the child has ended without a status.
        return 0
    except BaseException:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        raise


def _wait_for(child: int, folder: Path) -> int:
    """Ends a child that has written the dump, or that idles, waiting for a thread that it lacks."""
    spent, active = None, time.monotonic()
    while (ending := os.waitpid(child, os.WNOHANG))[0] == 0:
        if (now := _read_cpu_time(child)) != spent or now is None:
            spent, active = now, time.monotonic()
        if _is_dumped(folder) or time.monotonic() - active > _MAX_IDLE_SECONDS:
            os.kill(child, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)
    return os.waitstatus_to_exitcode(ending[1])


def _read_cpu_time(process: int) -> list[bytes] | None:
    """The fields utime and stime of proc(5)."""
    try:
        return Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[11:13]
    except OSError:
        return None


def _run_as_child(work: Callable[[], None], folder: Path) -> NoReturn:
    try:
        work()
    except BaseException as error:
        (folder / _ERROR_FILE).write_text(f"{type(error).__name__}: {error}", "utf-8", "replace")
    finally:
        os._exit(0)


def _prepare_process(folder: Path) -> None:
    log = os.open(folder / _LOG_FILE, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # MindSpore leaves files in the working folder when it fails.
    sys.path[:] = map(os.path.abspath, sys.path)
    os.chdir(folder)
    os.environ.update(
        MS_DEV_SAVE_GRAPHS="2",
        MS_DEV_SAVE_GRAPHS_PATH=str(folder),
        MS_DEV_DUMP_IR_PASSES=",".join(_PASSES),
        MS_DEV_PRECOMPILE_ONLY="1",
        MS_COMPILER_CACHE_ENABLE="0",
        MS_OM_PATH=str(folder),
    )
    for variable in ("MS_JIT", "MS_DEV_DUMP_IR_INTERVAL", "MS_DEV_DUMP_IR_FORMAT"):
        os.environ.pop(variable, None)


def _prepare_context(net: Any, settings: Settings, folder: Path) -> None:
    ms = import_mindspore()
    ms.set_context(mode=ms.GRAPH_MODE, save_graphs=2, save_graphs_path=str(folder))
    if not settings.splits_graph:
        return
    # Without a count there is still a graph to check, and a mode needs more than one device.
    devices = max(settings.devices or 2 * settings.stages, 2)
    # An automatic mode would search before the dump, and ask the cluster for its size.
    wrapper = find_wrapper(net)
    if wrapper is not None:
        wrapper._device_num, wrapper._global_rank = devices, 0
        wrapper._parallel_mode, wrapper._pipeline_stages = "semi_auto", settings.stages
        if not settings.has_input_strategy:
            wrapper._dataset_strategy_config, wrapper._full_batch = "full_batch", True
    ms.set_auto_parallel_context(
        parallel_mode="semi_auto_parallel",
        device_num=devices,
        global_rank=0,
        pipeline_stages=settings.stages,
    )
    if not settings.has_input_strategy:
        ms.set_auto_parallel_context(dataset_strategy="full_batch")


def _to_full_batch(value: Any, settings: Settings) -> Any:
    """MindSpore would do this to one device's share, but it asks the cluster for its size."""
    ms = import_mindspore()
    is_data = isinstance(value, ms.Tensor) and not isinstance(value, ms.Parameter)
    is_share = settings.splits_graph and settings.context["dataset_strategy"] == "data_parallel"
    if not is_share or not is_data or not value.shape:
        return value
    rows, *rest = value.shape
    if rows < 0:
        return value
    rows *= max((settings.devices or 1) // settings.stages, 1)
    if any(size < 0 for size in rest):
        shape = [rows, *(None if size < 0 else size for size in rest)]
        return ms.Tensor(shape=shape, dtype=value.dtype)
    return ms.common.initializer.initializer("zeros", (rows, *rest), value.dtype)


def _prepare_net(net: Any, primitives: Sequence[HeldPrimitive], settings: Settings) -> None:
    for _, cell in list_cells(net):
        # This names its compiled graphs, so none of the caller's is reused or replaced.
        cell._create_time = time.time_ns()
        # A dump omits a cell's stage, but it prints its flags.
        if settings.stages > 1 and get_stage(cell) is not None:
            cell.add_flags(**{f"pipeline_stage_{get_stage(cell)}": True})
    for index, held in enumerate(primitives):
        held.primitive.set_prim_instance_name(f"{_LABEL}{index}")
