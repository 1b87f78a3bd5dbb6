"""A script that asks about a group of ranks, and compiles nothing."""

import mindspore as ms
from mindspore import communication as comm

ms.set_device("Ascend")
comm.init()
comm.create_group("even", [0, 2, 4, 6])
print(
    comm.get_group_size(),
    comm.get_group_size("even"),
    comm.get_rank("even"),
    comm.get_world_rank_from_group_rank("even", 2),
    comm.get_group_rank_from_world_rank(6, "even"),
    comm.get_process_group_ranks("even"),
)
comm.destroy_group("even")
comm.release()
