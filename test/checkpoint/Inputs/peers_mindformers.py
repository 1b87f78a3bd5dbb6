"""Merges an iteration folder whose names and metadata MindFormers wrote, and whose slices MindSpore
cut.  usage: peers_mindformers.py FOLDER
"""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import mindspore as ms
import numpy as np
from mindformers.checkpoint import metadata, sharded_tensor, utils
from mindspore.parallel._tensor import _expand_layout, _load_tensor
from safetensors.numpy import load_file, save_file

RANKS, MATRIX = 8, (2, 2, 2)
work = Path(sys.argv[1])
folder = Path(utils.get_checkpoint_iter_dir(str(work / "job"), 100))
folder.mkdir(parents=True)
layout = ms.Layout(MATRIX, ("dp", "cp", "mp"), list(range(RANKS)))
AXES = {
    "rows.weight": ("mp", "None"),
    "columns.weight": ("None", "mp"),
    "both.weight": ("mp", "dp"),
    "norm.weight": ("None", "None"),
    "adam_m.rows.weight": (("mp", "dp"), "None"),
    "adam_m.columns.weight": (("dp", "cp"), "mp"),
}
model = [name for name in AXES if not name.startswith("adam")]
whole = {name: np.random.default_rng(n).random((8, 12), np.float32) for n, name in enumerate(AXES)}
infos = {name: [layout(*axes), ms.float32, (8, 12)] for name, axes in AXES.items()}
pieces = {
    rank: sharded_tensor.get_sharded_tensor_from_strategy_metadata(infos, rank)
    for rank in range(RANKS)
}
with mock.patch.object(metadata, "get_group_size", return_value=RANKS):
    places = metadata.get_total_params_file_mapping_info(pieces, "net", model)
metadata.save_metadata(pieces, places, str(folder / "metadata.json"))

files = {}
for file, rank, (name, _) in places:
    tensor_map = list(infos[name][0].to_dict()["tensor_map"])
    # A dimension that two axes cut becomes two dimensions, since the cutter takes no tuples.
    matrix, tensor_map, shape = _expand_layout(list(MATRIX), tensor_map, [8, 12])
    piece = _load_tensor(ms.Tensor(whole[name]), matrix, tensor_map, shape, rank_id=rank)
    piece = piece.reshape(-1, piece.shape[-1])
    files.setdefault(file, {})[name] = np.ascontiguousarray(piece)
for file, tensors in files.items():
    save_file(tensors, folder / file)

subprocess.run(["shard-ckpt", "reshard", work / "job", work / "out", "--werror"], check=True)
merged = load_file(work / "out/rank_0/model-step100.safetensors")
assert merged.keys() == whole.keys()
assert all(np.array_equal(merged[name], whole[name]) for name in whole)
for file in files:
    (folder / file).rename(work / "aside")
    assert subprocess.run(["shard-ckpt", "check", folder], capture_output=True).returncode == 1
    (work / "aside").rename(folder / file)
print(f"{len(whole)} tensors came back identical, and each of {len(files)} lost files was missed")
