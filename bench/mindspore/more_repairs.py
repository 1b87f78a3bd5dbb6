"""A faulty net for each kind of fix, and how a user follows that fix. check_live.py reads them."""

# MindSpore ships no types.
# mypy: allow-subclassing-any, allow-untyped-decorators

import ast
import importlib.util
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mindspore as ms
import more_expressions
import more_pipelines as pipelines
import more_settings as settings
from mindspore import mint, nn, ops
from models import COLS, ROWS, Step, Steps, pipelined, zeros
from more_pipelines import Case, Chain, LazyChain


@dataclass(frozen=True)
class Repair:
    rule: str
    case: Case
    # Makes the repaired case from the text of the fix. Without it, `apply` repairs the net.
    follow: Callable[[str], Case] | None = None
    # The fix changes which ops run, so the net's values are compared too.
    changes_ops: bool = False


def read(pattern: str, fix: str) -> Any:
    """What the group of `pattern` holds in `fix`, as a literal if it is one."""
    found = re.search(pattern, fix)
    assert found, f"expected {pattern!r} in {fix!r}"
    text = found[found.lastindex or 0]
    return ast.literal_eval(text) if re.fullmatch(r"[\d(), ]+", text) else text


def says(pattern: str, case: Case) -> Callable[[str], Case]:
    """For a fix that describes an edit in words."""
    return lambda fix: read(pattern, fix) and case


@contextmanager
def load_patched(patch: str) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "patched.py")
        subprocess.run(["patch", "-s", "-o", path, __file__], input=patch, text=True, check=True)
        spec = importlib.util.spec_from_file_location("patched", path)
        assert spec and spec.loader
        module = sys.modules["patched"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        yield module


def call(expression: str, devices: int = 8) -> Case:
    return devices, {}, lambda: more_expressions.build(expression)


def rewrite(rule: str, template: str, faulty: str, pattern: str) -> Repair:
    """The fix holds the text for the hole in `template`."""

    def follow(fix: str) -> Case:
        text = str(read(pattern, fix)).replace("layout(", "L(").replace("mindspore", "ms")
        return call(template.format(text))

    return Repair(rule, call(template.format(faulty)), follow, ".shard(" not in template)


def reword(rule: str, faulty: str, pattern: str, repaired: str) -> Repair:
    return Repair(rule, call(faulty), says(pattern, call(repaired)))


def chain(cells: list[int | None], **options: Any) -> Case:
    return pipelines.case(lambda: Chain(cells), **options)


class Residual(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.relu, self.head = ops.ReLU().shard(((2, 1),)), Step(None, ((2, 1), (1, 4)))

    def construct(self, x: Any, y: Any) -> Any:
        return self.head(self.relu(x) + y)


class Folded(Step):
    def construct(self, x: Any) -> Any:
        return self.matmul(x.reshape(-1, 16), self.w).reshape(-1, 4, 4)


def build_border() -> tuple[Any, list[Any]]:
    net = nn.SequentialCell([Folded(0, COLS), Folded(1, COLS)])
    return pipelined(net, 2), [zeros(8, 16)]


def dynamic(divisor: int) -> Case:
    def build() -> tuple[Any, list[Any]]:
        rows = ms.Tensor(shape=[ms.Symbol(divisor=divisor), 16], dtype=ms.float32)
        return Step(None, ((2, 1), (1, 4))), [rows]

    return 8, {}, build


def frozen(stages: list[int | None]) -> Case:
    return pipelines.case(lambda: Chain(stages, frozen=True))


def shared(stages: list[int | None], count: int) -> Case:
    return pipelines.case(lambda: Steps(stages, [COLS, ROWS], True), count, micro=2 * (count > 1))


def with_context(case: Case, **context: Any) -> Case:
    return case[0], {**case[1], **context}, case[2]


MATMUL = "ops.MatMul().shard({})(f(8, 8), w)"
SUMMED = 'ops.MatMul().shard((L("a", "b"), L("b", "c")), {})(f(8, 8), w)'
CONVOLUTION = "(f(2, 4, 16, 16), f(4, 4, 7, 7))"
MATRIX = settings.MATRIX
REPAIRS = {
    # `apply` sets a strategy, or writes a patch.
    "mismatch": Repair("strategy-mismatch", call(MATMUL.format("((2, 4), (1, 1))"))),
    "indivisible": Repair("indivisible", call("ops.ReLU().shard(((8, 1),))(f(12, 8))")),
    "rank": Repair("rank-mismatch", call("ops.ReLU().shard(((8,),))(x)")),
    "arity": Repair("strategy-arity", call("ops.Add().shard(((8, 1, 1),))(x, y)")),
    "count": Repair("invalid-count", call("ops.ReLU().shard(((0, 1, 1),))(x)")),
    "devices": Repair("device-count", call("ops.ReLU().shard(((4, 4, 1),))(x)")),
    "whole": Repair("whole-dimension", call("ops.Softmax().shard(((1, 1, 8),))(x)")),
    "lookup": Repair(
        "unsupported-strategy",
        call("ops.Gather().shard(((2, 1), (2, 1)))(w, i(8, 4).astype(ms.int32), 0)"),
    ),
    "halo": Repair(
        "unsupported-strategy",
        call(f"ops.Conv2D(4, 7, pad_mode='same').shard(((1, 1, 8, 1), (1, 1, 1, 1))){CONVOLUTION}"),
    ),
    "rank_group": Repair(
        "rank-group", call("ops.MatMul().shard(((4, 3), (3, 2)))(f(24, 24), f(24, 24))", 24)
    ),
    "layouts": Repair("strategy-mismatch", call(MATMUL.format('(L("a", "b"), L("c", "None"))'))),
    "layout_for_counts": Repair(
        "unsupported-strategy", call('ops.ReduceSum().shard((L("a", "b", "None"),))(x, 1)')
    ),
    "layout_matrix": Repair(
        "device-count", call('ops.ReLU().shard((Layout((2, 2), ("a", "b"))("a", "b"),))(f(8, 8))')
    ),
    "with_out_strategy": Repair("device-count", call(MATMUL.format("((4, 4), (4, 1)), ((4, 1),)"))),
    "shared_in_stage": Repair("shared-layout", shared([None, None], 1)),
    "shared_by_stages": Repair("shared-layout", shared([0, 1], 2)),
    "bare_operator": Repair(
        "default-strategy", (8, {}, lambda: (Residual(), [zeros(8, 16)] * 2)), changes_ops=True
    ),
    "reshape_border": Repair(
        "reshape-border", (8, {"pipeline_stages": 2}, build_border), changes_ops=True
    ),
    # The fix has the text to write.
    "default": Repair(
        "default-strategy",
        call("ops.softmax(x, 0)"),
        lambda fix: call("ops.Softmax(0).shard({})(x)".format(read(r"shard\((.*,\))\)", fix))),
        changes_ops=True,
    ),
    "out_strategy": rewrite(
        "strategy-mismatch", MATMUL.format("((2, 4), (4, 1)), {}"), "((2, 4),)", r"=(.*) for an"
    ),
    "out_strategy_scattered": rewrite(
        "strategy-mismatch", MATMUL.format("((2, 4), (4, 1)), {}"), "((2, 4),)", r", or (.*) for a"
    ),
    "out_layout": rewrite("strategy-mismatch", SUMMED, '(L("c", "a"),)', r"=(.*) for an"),
    "out_layout_scattered": rewrite(
        "strategy-mismatch", SUMMED, '(L("c", "a"),)', r", or (.*) for a"
    ),
    "out_layout_whole_rows": rewrite(
        "strategy-mismatch",
        MATMUL.format('(L("None", "b"), L("b", "c")), (L({}, "c"),)'),
        '"b"',
        r"dimension 0 as (.*)",
    ),
    "default_of_mint": Repair(
        "default-strategy",
        call("F.embedding(i(4, 4).astype(ms.int32), w)"),
        lambda fix: call(
            read(r"an (.*) here", fix).replace("...", "") + "(i(4, 4).astype(ms.int32), w)"
        ),
        changes_ops=True,
    ),
    "wide_indices": rewrite("unsupported-strategy", "F.embedding(i(8, 4){}, w)", "", r"with (\S+)"),
    "masked_fill": rewrite(
        "default-strategy",
        "{}(x, b(8, 8, 16), -1.0).reshape(64, 16)",
        "ops.auto_generate.masked_fill_scalar_op",
        r"call (\S+) instead",
    ),
    "broadcast_to": rewrite(
        "default-strategy",
        "{}(f(8, 1, 16), (8, 8, 16)).reshape(64, 16)",
        "mint.broadcast_to",
        r"call (\S+) instead",
    ),
    "permute": rewrite(
        "default-strategy", "{}(x, (2, 1, 0)) + f(16, 8, 8)", "mint.permute", r"call (\S+) instead"
    ),
    "unsqueeze": rewrite(
        "default-strategy", "{}(v * f(4, 6), 0)", "mint.unsqueeze", r"call (\S+) instead"
    ),
    "device_count": Repair(
        "device-count", call("x + y", 6), lambda fix: call("x + y", read(r"or (\d+) devices", fix))
    ),
    "micro_batches": Repair(
        "micro-batches",
        chain([0, 1], micro=1),
        lambda fix: chain([0, 1], micro=read(r"micro_size=(\d+)", fix)),
    ),
    "interleaved_micro_batches": Repair(
        "micro-batches",
        settings.interleaved([0, 1, 2, 3] * 2, micro=2),
        lambda fix: settings.interleaved([0, 1, 2, 3] * 2, micro=read(r"micro_size=(\d+)", fix)),
    ),
    "backward_edge": Repair(
        "backward-edge",
        chain([0, 1, 0]),
        lambda fix: chain([0, 1, read(r"pipeline_stage = (\d+)", fix)]),
    ),
    "stage_too_high": Repair(
        "world-size", chain([0, 1, 2]), lambda fix: chain([0, 1, read(r"below (\d+)", fix) - 1])
    ),
    "empty_stage": Repair(
        "empty-stage",
        chain([0, 0]),
        lambda fix: chain([0, 0], stages=read(r"use (\d+) stage", fix), micro=0),
    ),
    "symbol": Repair("indivisible", dynamic(1), says(r"shard\(", dynamic(2))),
    "optimizer_shards": Repair(
        "device-count",
        settings.sharded_optimizer(16, settings.Pair),
        lambda fix: settings.sharded_optimizer(read(r"to (\d+)", fix), settings.Pair),
    ),
    "search_mode": Repair(
        "setting-conflict",
        settings.CASES["dynamic_programming_pipeline"],
        lambda fix: settings.CASES[read(r"search_mode to (\w+)", fix) + "_pipeline"],
    ),
    "parallel_mode": Repair(
        "ignored-strategy",
        with_context(call(MATMUL.format(COLS)), parallel_mode="data_parallel", full_batch=False),
        lambda fix: with_context(call(MATMUL.format(COLS)), parallel_mode=read(r"to (\w+)", fix)),
    ),
    # The fix describes the edit.
    "strategy_on_reshape": reword(
        "unsupported-strategy",
        "ops.Reshape().shard(((8, 1, 1),))(x, (64, 16))",
        r"remove the \.shard",
        "ops.reshape(x, (64, 16))",
    ),
    "useless_out_layout": reword(
        "unsupported-strategy",
        'ops.ReLU().shard((L("a", "b"),), (L("a", "b"),))(f(8, 8))',
        "remove the out_strategy",
        'ops.ReLU().shard((L("a", "b"),))(f(8, 8))',
    ),
    "useless_out_strategy": reword(
        "unsupported-strategy",
        "ops.Add().shard(((8, 1), (8, 1)), ((4, 1),))(f(8, 8), f(8, 8))",
        "remove the out_strategy",
        "ops.Add().shard(((8, 1), (8, 1)))(f(8, 8), f(8, 8))",
    ),
    "useless_strategy": reword(
        "ignored-strategy",
        "ops.IsNan().shard(((2, 4, 1),))(x)",
        r"remove the \.shard",
        "ops.IsNan()(x)",
    ),
    "useless_layout": reword(
        "unsupported-strategy",
        'ops.IsNan().shard((L("a", "b", "c"),))(x)',
        r"remove the \.shard",
        "ops.IsNan()(x)",
    ),
    "parameter_position": Repair(
        "unsupported-strategy",
        (8, {}, lambda: (mint.nn.LayerNorm(16), [zeros(8, 16)])),
        says(
            r"from mindspore\.nn",
            (8, {}, lambda: (nn.LayerNorm((16,), epsilon=1e-5), [zeros(8, 16)])),
        ),
        changes_ops=True,
    ),
    "collective": reword("setting-conflict", "ops.AllReduce()(x + y)", "remove it", "x + y"),
    "frozen_stage": Repair(
        "frozen-stage", frozen([0, 0, 1]), says("move a trained layer", frozen([0, 1, 1]))
    ),
    "lazy_inline": Repair(
        "setting-conflict",
        settings.interleaved([0, 1, 0, 1], Chain),
        says("@lazy_inline", settings.interleaved([0, 1, 0, 1], LazyChain)),
    ),
    "reducer": Repair(
        "setting-conflict",
        settings.CASES["step_Chain_data_plain"],
        says("PipelineGradReducer", settings.CASES["step_Chain_data_reducer"]),
    ),
    "accumulation": Repair(
        "setting-conflict",
        settings.CASES["accumulate_Chain_data_plain"],
        says("PipelineGradReducer", settings.CASES["accumulate_Chain_data_reducer"]),
    ),
    "dataset_counts": Repair(
        "strategy-mismatch",
        settings.fed(((4, 1), (2,))),
        says("as Layouts", settings.fed((MATRIX("dp", "None"), MATRIX("mp")))),
    ),
    "dataset_entries": Repair(
        "strategy-arity",
        settings.CASES["dataset_too_many"],
        says("one entry for each input", settings.CASES["dataset"]),
    ),
    "parameter_plan": Repair(
        "device-count",
        settings.CASES["plan_too_many_devices"],
        says("a product that divides 8", settings.CASES["plan"]),
    ),
}
