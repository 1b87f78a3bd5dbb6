"""The calls of expressions.txt and a range of split windows, in the form that ask.py reads."""

import ast
import importlib.util
import itertools
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from models import zeros
from more_pipelines import Case

TYPES = {"f": np.float32, "b": np.bool_, "i": np.int64}
SOURCE = """import mindspore as ms
from mindspore import Layout, mint, nn, ops
from mindspore.mint.nn import functional as F
from models import weight
L = Layout((2, 2, 2), ("a", "b", "c"))
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w, self.v = weight((8, 16), "w"), weight((4, 6), "v")
        self.op = {primitive}
    def construct(self, {names}):
        w, v = self.w, self.v
        return {expression}
"""


class Lifter(ast.NodeTransformer):
    """Turns `f(8, 16)` into an input, and a primitive with a strategy into an attribute."""

    def __init__(self) -> None:
        self.inputs = {"x": zeros(8, 8, 16), "y": zeros(8, 8, 16)}
        self.primitive = "None"

    def visit_Call(self, call: ast.Call) -> ast.AST:
        if getattr(call.func, "attr", "") == "shard":
            self.primitive = ast.unparse(call)
            return ast.Name("self.op")
        if (dtype := TYPES.get(ast.unparse(call.func))) is None:
            return self.generic_visit(call)
        name = f"input{len(self.inputs)}"
        self.inputs[name] = zeros(*map(ast.literal_eval, call.args), dtype=dtype)
        return ast.Name(name)


def build(line: str) -> tuple[Any, list[Any]]:
    lifter = Lifter()
    expression = ast.unparse(lifter.visit(ast.parse(line)))
    names = ", ".join(lifter.inputs)
    path = Path("net.py").absolute()
    path.write_text(SOURCE.format(primitive=lifter.primitive, names=names, expression=expression))
    spec = importlib.util.spec_from_file_location("net", path)
    assert spec and spec.loader
    module = sys.modules["net"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Net().set_train(), list(lifter.inputs.values())


def list_windows() -> Iterator[str]:
    """Each splits the height of an image."""
    paddings = [("same", 0), ("valid", 0), ("pad", 0), ("pad", 1), ("pad", 4)]
    shapes = [
        (1, 1, 1),
        (1, 2, 1),
        (2, 2, 1),
        (3, 1, 1),
        (3, 2, 1),
        (4, 2, 1),
        (7, 1, 1),
        (3, 1, 4),
    ]
    for (mode, pad), (taps, stride, dilation), ways in itertools.product(paddings, shapes, (2, 8)):
        options = f"4, {taps}, pad_mode='{mode}', pad={pad}, stride={stride}, dilation={dilation}"
        call = f".shard(((1, 1, {ways}, 1), (1, 1, 1, 1)))(f(2, 4, 16, 16), f(4, 4, {taps}, {taps})"
        yield f"ops.Conv2D({options}){call})"
        size = {"same": 16 * stride}.get(mode, 15 * stride + dilation * (taps - 1) + 1 - 2 * pad)
        if pad < 4:
            yield f"ops.Conv2DTranspose({options}){call}, (2, 4, {size}, {size}))"
        if (pad, dilation) == (0, 1) and mode != "pad":
            pool = f"ops.MaxPool({taps}, {stride}, '{mode}')"
            yield f"{pool}.shard(((1, 1, {ways}, 1),))(f(2, 4, 16, 16))"


LINES = Path(__file__).with_name("expressions.txt").read_text().splitlines()
LINES = [line for line in LINES if not line.startswith("#")] + list(list_windows())
CASES: dict[str, Case] = {f"e{n}": (8, {}, partial(build, line)) for n, line in enumerate(LINES)}
