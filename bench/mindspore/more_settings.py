"""Probes of what the parallel context changes, in the form that ask.py reads."""

# MindSpore ships no types.
# mypy: allow-subclassing-any, allow-untyped-decorators

from collections.abc import Callable
from typing import Any

import mindspore as ms
from mindspore import Layout, nn, ops
from models import COLS, ROWS, Step, pipelined, weight, zeros
from more_pipelines import Case, Chain, LazyChain

DATA = ((4, 1), (1, 1))
CASES: dict[str, Case] = {}


def interleaved(stages: list[int], kind: type[Chain] = LazyChain, **options: Any) -> Case:
    micro = options.pop("micro", 4)
    config = {"pipeline_interleave": True, "pipeline_scheduler": "1f1b", **options}
    count = max(stages) + 1
    context = {"pipeline_stages": count, "pipeline_config": config}
    return (
        4 * count,
        context,
        lambda: (pipelined(kind(list(stages)), micro), [zeros(24, 16)]),
    )


CASES |= {
    "interleaved": interleaved([0, 1, 0, 1]),
    "interleaved_once": interleaved([0, 1]),
    "interleaved_thrice": interleaved([0, 1, 0, 1, 0, 1]),
    "interleaved_half_round": interleaved([0, 1, 0]),
    "interleaved_reversed": interleaved([1, 0]),
    "interleaved_late_start": interleaved([1, 0, 1]),
    "interleaved_there_and_back": interleaved([0, 1, 1, 0]),
    "interleaved_four": interleaved([0, 1, 2, 3, 0, 1, 2, 3]),
    "interleaved_four_skips": interleaved([0, 1, 2, 3, 0, 2, 3]),
    "interleaved_four_short_round": interleaved([0, 1, 0, 1, 2, 3]),
    "interleaved_four_steps_back": interleaved([0, 1, 2, 3, 2, 3]),
    "interleaved_four_few_micro_batches": interleaved([0, 1, 2, 3] * 2, micro=2),
    "interleaved_four_six_micro_batches": interleaved([0, 1, 2, 3] * 2, micro=6),
    "interleaved_three_micro_batches": interleaved([0, 1, 0, 1], micro=3),
    "interleaved_one_micro_batch": interleaved([0, 1, 0, 1], micro=1),
    "interleaved_not_lazy": interleaved([0, 1, 0, 1], Chain),
    "interleaved_once_not_lazy": interleaved([0, 1], Chain),
    "interleaved_off": interleaved([0, 1, 0, 1], pipeline_interleave=False),
    "interleaved_gpipe": interleaved([0, 1, 0, 1], pipeline_scheduler="gpipe"),
    "interleaved_gpipe_few": interleaved([0, 1, 2, 3] * 2, pipeline_scheduler="gpipe", micro=2),
    "interleaved_seqpipe": interleaved([0, 1, 0, 1], pipeline_scheduler="seqpipe"),
}


class Pair(nn.Cell):
    def __init__(self, strategy: Any = DATA, columns: int = 16) -> None:
        super().__init__()
        self.w = weight((16, columns), "w")
        self.matmul = ops.MatMul().shard(strategy)

    def construct(self, x: Any, y: Any) -> Any:
        return self.matmul(x, self.w).sum() + y.sum()


def trained(net: Any) -> Any:
    return nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 0.01, 0.9)).set_train()


def fed(strategy: Any, rows: int = 8, columns: int = 16) -> Case:
    def build() -> tuple[Any, list[Any]]:
        ms.set_auto_parallel_context(dataset_strategy=strategy)
        return trained(Pair()), [zeros(rows, columns), zeros(rows)]

    return 8, {"full_batch": False}, build


MATRIX = Layout((4, 2), ("dp", "mp"))
CASES |= {
    "dataset": fed(((4, 1), (4,))),
    "dataset_one_whole": fed(((4, 1), (1,))),
    "dataset_longest_whole": fed(((1, 1), (4,))),
    "dataset_columns": fed(((1, 4), (4,)), columns=4),
    "dataset_two_dimensions": fed(((4, 2), (4,)), columns=8),
    "dataset_two_dimensions_alone": fed(((4, 2), (1,)), columns=8),
    "dataset_counts_differ": fed(((4, 1), (2,))),
    "dataset_too_few": fed(((4, 1),)),
    "dataset_too_many": fed(((4, 1), (4,), (4,))),
    "dataset_wrong_rank": fed(((4,), (4,))),
    "dataset_too_many_devices": fed(((16, 1), (16,)), 16),
    "dataset_three": fed(((3, 1), (3,)), 12),
    "dataset_shares": fed("data_parallel"),
    "dataset_layout": fed((MATRIX("dp", "mp"), MATRIX("dp")), columns=8),
    "dataset_layout_counts_differ": fed((MATRIX("dp", "None"), MATRIX("mp"))),
    "dataset_layout_too_few": fed((MATRIX("dp", "mp"),)),
    "dataset_layout_wrong_rank": fed((MATRIX("dp"), MATRIX("dp"))),
    "dataset_layout_few_devices": fed((Layout((4,), ("dp",))("dp", "None"), MATRIX("dp"))),
}


def sharded_optimizer(size: int, make: Callable[[], Any], devices: int = 8, least: int = 0) -> Case:
    config = {"parallel_optimizer_threshold": least}
    config |= {"optimizer_weight_shard_size": size} if size > 0 else {}
    context = {"enable_parallel_optimizer": True, "parallel_optimizer_config": config}
    return devices, context, lambda: (trained(make()), [zeros(24, 16), zeros(24)])


for size in (-1, 3, 8, 16):
    CASES[f"optimizer_{size}"] = sharded_optimizer(size, Pair)
    CASES[f"optimizer_{size}_small"] = sharded_optimizer(size, Pair, least=64)
    CASES[f"optimizer_{size}_split"] = sharded_optimizer(size, lambda: Pair(((1, 1), (1, 8))))
    CASES[f"optimizer_{size}_rows"] = sharded_optimizer(size, lambda: Pair(((1, 8), (8, 1))), 32)


class Trainer(nn.Cell):
    def __init__(self, net: Any) -> None:
        super().__init__(auto_prefix=False)
        self.net, self.optimizer = net, nn.SGD(net.trainable_params())
        self.gradients = ms.value_and_grad(net, None, self.optimizer.parameters)
        self.reducer = nn.PipelineGradReducer(self.optimizer.parameters)

    def construct(self, x: Any) -> Any:
        loss, gradients = self.gradients(x)
        self.optimizer(self.reducer(gradients))
        return loss


def stepped(kind: type[Chain], strategy: Any, step: str, stages: int = 2, **context: Any) -> Case:
    """A training step that is written by hand, with or without the pipeline's reducer."""

    def build() -> tuple[Any, list[Any]]:
        net = kind([0, 1] if stages > 1 else [None, None])
        for cell in net.steps:
            cell.matmul.shard(strategy)
        net = nn.PipelineCell(net, 2) if stages > 1 else nn.GradAccumulationCell(net, 2)
        return (trained(net) if step == "plain" else Trainer(net).set_train()), [zeros(8, 16)]

    return 4 * stages, {"pipeline_stages": stages, **context}, build


for kind in (Chain, LazyChain):
    for cut, strategy in (("data", DATA), ("columns", COLS)):
        for step in ("reducer", "plain"):
            CASES[f"step_{kind.__name__}_{cut}_{step}"] = stepped(kind, strategy, step)
            CASES[f"accumulate_{kind.__name__}_{cut}_{step}"] = stepped(kind, strategy, step, 1)


class Planned(nn.Cell):
    def __init__(self, inputs: Any, plan: Any, inner: Any = None) -> None:
        super().__init__()
        self.step = Step(None, inner)
        self.step.shard(in_strategy=(inputs,), parameter_plan=plan and {"step.w": plan})

    def construct(self, x: Any, y: Any) -> Any:
        return self.step(x).sum() + y.sum()


def searched(make: Callable[[], Any], search: str = "sharding_propagation", rows: int = 8) -> Case:
    context = {"parallel_mode": "auto_parallel", "search_mode": search}
    return 8, context, lambda: (trained(make()), [zeros(rows, 16), zeros(rows)])


CASES |= {
    "plan": searched(lambda: Planned((2, 1), (1, 4))),
    "plan_too_many_devices": searched(lambda: Planned((2, 1), (4, 4))),
    "plan_beside_input": searched(lambda: Planned((8, 1), (1, 8))),
    "plan_against_op": searched(lambda: Planned((2, 1), (1, 4), ROWS)),
    "plan_layout": searched(lambda: Planned(MATRIX("dp", "None"), MATRIX("None", "mp"))),
    "plan_layout_few_devices": searched(
        lambda: Planned(MATRIX("dp", "None"), Layout((4,), ("mp",))("None", "mp"))
    ),
    "plan_layout_wrong_rank": searched(lambda: Planned(MATRIX("dp", "None"), MATRIX("mp"))),
    "plan_input_too_many_devices": searched(lambda: Planned((4, 4), None)),
    "plan_semi": (8, {}, searched(lambda: Planned((2, 1), (1, 4)))[2]),
    "plan_semi_too_many_devices": (8, {}, searched(lambda: Planned((2, 1), (4, 4)))[2]),
}


class Unsplittable(Pair):
    """The default strategy of Softmax cuts its axis."""

    def construct(self, x: Any, y: Any) -> Any:
        return ops.softmax(self.matmul(x, self.w), 0).sum() + y.sum()


for search in ("sharding_propagation", "recursive_programming", "dynamic_programming"):
    CASES |= {
        search: searched(Pair, search),
        f"{search}_all_devices": searched(lambda: Pair(((4, 1), (1, 2))), search),
        f"{search}_no_strategy": searched(lambda: Pair(None), search),
        f"{search}_mismatch": searched(lambda: Pair(((2, 4), (1, 1))), search),
        f"{search}_indivisible": searched(lambda: Pair(((8, 1), (1, 1))), search, 12),
        f"{search}_softmax": searched(lambda: Unsplittable(((4, 1), (1, 2))), search),
        f"{search}_pipeline": (
            8,
            {"parallel_mode": "auto_parallel", "search_mode": search, "pipeline_stages": 2},
            lambda: (pipelined(Chain([0, 1]), 2), [zeros(8, 16)]),
        ),
    }
CASES["semi_softmax"] = 8, {}, searched(Unsplittable)[2]


for mode in ("data_parallel", "hybrid_parallel"):
    CASES[mode] = (
        7,
        {"parallel_mode": mode, "full_batch": False},
        searched(lambda: Unsplittable(((2, 4), (1, 1))))[2],
    )
