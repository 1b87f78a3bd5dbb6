"""A script for a cluster in one of MindSpore's parallel modes. Usage: modes.py MODE sound|faulty"""

import sys

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.communication import init
from mindspore.parallel.auto_parallel import AutoParallel

mode, is_faulty = sys.argv[1], sys.argv[2] == "faulty"


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight = ms.Parameter(np.ones((56, 56), np.float32))
        self.matmul = ops.MatMul().shard(((1, 2 if is_faulty else 1), (1, 1)))

    def construct(self, x):
        # The semi-automatic mode's default would cut the axis of this Softmax.
        product = self.matmul(x, self.weight)
        return (product if mode.startswith("semi") else ops.softmax(product, 0)).sum()


ms.set_context(mode=ms.GRAPH_MODE)
init()
if mode == "sharding_propagation":
    ms.set_auto_parallel_context(parallel_mode="auto_parallel", search_mode=mode)
elif mode.endswith("for 16"):
    ms.set_auto_parallel_context(parallel_mode=mode.split()[0], device_num=16)
elif not mode.startswith("wrapped"):
    ms.set_auto_parallel_context(parallel_mode=mode)
net = Net()
net = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params()))
if mode.startswith("wrapped"):
    net = AutoParallel(net, parallel_mode=mode.split()[1])
net(ms.Tensor(np.ones((56, 56), np.float32)))
