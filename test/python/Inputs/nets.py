"""Small nets with one mistake each. A comment marks the line that a diagnostic must name."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.common.initializer import initializer


def weight(name, *shape):
    return ms.Parameter(initializer("zeros", shape, ms.float32), name=name)


def zeros(*shape):
    return ms.Tensor(np.zeros(shape, np.float32))


class Gate(nn.Cell):
    def __init__(self, cut=4):
        super().__init__()
        self.relu = ops.ReLU().shard(((4, 2),))
        self.mul = ops.Mul().shard(((cut, 2), (1, 1)))

    def construct(self, x, gate):
        return self.mul(self.relu(x), gate)  # mismatch


class Gates(nn.Cell):
    """The first and the last have the same fault at the same line."""

    def __init__(self):
        super().__init__()
        self.gates = nn.CellList([Gate(), Gate(1), Gate()])

    def construct(self, x, gate):
        for cell in self.gates:
            x = cell(x, gate)
        return x


class Matrix(nn.Cell):
    def __init__(self):
        super().__init__()
        layout = ms.Layout((4, 2), ("dp", "mp"))
        self.steps = [ops.Add().shard((layout("dp", "mp"), layout("mp", "dp")))]

    def construct(self, x, y):
        return self.steps[0](x, y)  # layouts


class Residual(nn.Cell):
    def __init__(self):
        super().__init__()
        self.act = ops.GeLU().shard(((2, 1),))
        self.table = weight("table", 16, 256)
        self.head = ops.MatMul(transpose_b=True).shard(((2, 1), (4, 1)))

    def construct(self, x, noise):
        x = self.act(x) + noise  # default
        return self.head(x, self.table)


class Projection(nn.Cell):
    def __init__(self, name, stage):
        super().__init__()
        self.pipeline_stage = stage
        self.weight = weight(name, 16, 16)
        self.matmul = ops.MatMul().shard(((1, 1), (1, 4)))
        self.unfold = ops.Reshape()

    def construct(self, x):
        rows = self.matmul(x.reshape(-1, 16), self.weight)
        return self.unfold(rows, (-1, 4, 16))  # border


def build_pipeline():
    return nn.PipelineCell(nn.SequentialCell([Projection("a", 0), Projection("b", 1)]), 2)


class Rotation(nn.Cell):
    """Only Ascend broadcasts a BatchMatMul in this way."""

    def __init__(self):
        super().__init__()
        self.matmul = ops.BatchMatMul().shard(((8, 1, 1, 1), (1, 1)))

    def construct(self, x, matrix):
        return self.matmul(x, matrix)  # rotation


class Query(nn.Cell):
    def __init__(self, rows=2):
        super().__init__()
        self.dense = nn.Dense(8, 8, has_bias=False)
        self.dense.shard(in_strategy=((rows, 1),))  # cell

    def construct(self, x):
        return self.dense(x)


class Layers(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.CellList([nn.Dense(8, 6)])
        self.layers[0].matmul.shard(((2, 1), (4, 1)))

    def construct(self, x):
        return self.layers[0](x)
