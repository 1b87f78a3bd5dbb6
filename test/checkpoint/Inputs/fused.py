"""Merges the layers of known architectures under plain cuts. Those that fuse several parts must be
refused with a fix that then gives the whole weight, and the others must pass.
usage: fused.py FOLDER
"""

import json
import math
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import folders
import weights

# A weight is its shape, the dimension that is split, and the sizes of its parts if it has several.
GATED, DOWN = ([24, 8], 0, [12, 12]), ([8, 12], 1)
CELLS = [
    {"mlp.linear_fc1.weight": GATED, "mlp.linear_fc2.weight": DOWN},
    {"mlp.dense_h_to_4h.weight": GATED, "mlp.dense_4h_to_h.weight": DOWN},
    {"ffn.first.weight": GATED, "ffn.second.weight": DOWN},
    {"fc_in.weight": GATED, "fc_out.weight": DOWN},
    {"b.ff.net.0.proj.weight": GATED, "b.ff.net.2.weight": DOWN},
    {"mlp.linear_fc1.weight": GATED, "mlp.linear_fc2.weight": ([8, 12], None)},
    {"mlp.gate_up_proj.weight": GATED},
    # Experts, whose fused dimension may be the shorter one.
    {"mlp.experts.0.w13.weight": ([8, 16], 0, [4, 4]), "mlp.experts.0.w2.weight": ([16, 4], 1)},
    {"mlp.experts.up": ([3, 8, 24], 2, [12, 12]), "mlp.experts.down": ([3, 12, 8], 1)},
    {"mlp.experts.weight1": ([24, 12], 1, [6, 6]), "mlp.experts.weight2": ([18, 8], 0)},
    {"mlp.fc1.qweight": ([2, 32], 1, [16, 16]), "mlp.fc2.qweight": ([4, 8], 0)},
    {"attn.linear_qkv.weight": ([24, 8], 0, [16, 4, 4]), "attn.linear_proj.weight": ([8, 16], 1)},
    {"attn.first.weight": ([12, 8], 0, [8, 2, 2]), "attn.second.weight": ([8, 8], 1)},
    {"attn.first.weight": ([16, 8], 0, [8, 4, 4]), "attn.second.weight": ([8, 8], 1)},
    {"attn.c_attn.weight": ([8, 24], 1, [8, 8, 8]), "attn.c_proj.weight": ([8, 8], 0)},
    {"attn.in_proj_weight": ([24, 8], 0, [8, 8, 8]), "attn.out_proj.weight": ([8, 8], 1)},
    {
        "a.to_q.weight": ([8, 8], 0),
        "a.to_kv.weight": ([16, 8], 0, [8, 8]),
        "a.o.weight": ([8, 8], 1),
    },
    {
        "a.q.weight": ([8, 8], 0),
        "a.linear_kv.weight": ([8, 8], 0, [4, 4]),
        "a.o.weight": ([8, 8], 1),
    },
    # Nothing is fused in these, or no cut goes through the parts.
    {"mlp.linear_fc1.weight": ([16, 8], 0), "mlp.linear_fc2.weight": ([8, 16], 1)},
    {
        "mlp.gate.weight": ([16, 8], 0),
        "mlp.up.weight": ([16, 8], 0),
        "mlp.down.weight": ([8, 16], 1),
    },
    {"a.q.weight": ([16, 8], 0), "a.k.weight": ([8, 8], 0), "a.o.weight": ([8, 16], 1)},
    {"a.q.weight": ([8, 8], 0), "a.k.weight": ([4, 8], 0), "a.o.weight": ([8, 8], 1)},
    {"a.q.weight": ([12, 16], 0), "a.kv_b_proj.weight": ([16, 4], 0), "a.o.weight": ([16, 8], 1)},
    {"mlp.gate_up_proj.weight": ([24, 8], 0), "mlp.down_proj.weight": ([8, 12], 0)},
    {"mlp.gate_up_proj.weight": ([24, 8], 1), "mlp.down_proj.weight": ([8, 12], None)},
    {"mlp.experts.gate_up_proj": ([4, 8, 24], 0), "mlp.experts.down_proj": ([4, 12, 8], 0)},
    {"embed.weight": ([24, 8], 0), "out.weight": DOWN},
]


def share(tensor, rank, shape, dim, parts=None):
    """Half of each part."""
    if not parts:
        return folders.cut(tensor, dim, rank, 2)
    unit, raw, start = 4 * math.prod(shape[dim + 1 :]), b"", 0
    for size in parts * math.prod(shape[:dim]):
        half = size * unit // 2
        raw += tensor[2][start + rank * half :][:half]
        start += 2 * half
    return "F32", folders.cut(tensor, dim, rank, 2)[1], raw


def reshard(work, layouts, source, side):
    lines = "".join(f"  {name}: {layout}\n" for name, layout in layouts.items())
    (work / "plan.yaml").write_text("mesh: {tp: 2}\nparameters:\n" + lines)
    shutil.rmtree(work / "out", ignore_errors=True)
    command = ["reshard", work / source, work / "out", side, work / "plan.yaml", "--werror"]
    return subprocess.run(["shard-ckpt", *command], capture_output=True, text=True)


def check(work, cell):
    rng = random.Random(0)
    whole = {
        name: ("F32", shape, rng.randbytes(4 * math.prod(shape)))
        for name, (shape, *_) in cell.items()
    }
    ranks = [{name: share(whole[name], rank, *cell[name]) for name in cell} for rank in (0, 1)]
    weights.write(work / "whole/model.safetensors", whole)
    for rank, tensors in enumerate(ranks):
        weights.write(work / f"split/rank_{rank}/model.safetensors", tensors)
    fused = [name for name, form in cell.items() if len(form) == 3]
    for source, side, expected in ("split", "--from", [whole]), ("whole", "--to", ranks):
        layouts = {
            name: json.dumps(["tp" if d == dim else "_" for d in range(len(shape))])
            for name, (shape, dim, *_) in cell.items()
        }
        result = reshard(work, layouts, source, side)
        assert re.findall(r"error: '(\S+)' seems to fuse", result.stderr) == fused, (cell, result)
        for name in fused:
            layouts[name] = re.search(r"after another, write (\[.*?\]);", result.stderr)[1]
            result = reshard(work, layouts, source, side)
        assert result.returncode == 0, (cell, result)
        for rank, tensors in enumerate(expected):
            assert weights.read(work / f"out/rank_{rank}") == tensors, (cell, layouts)
    return bool(fused)


if __name__ == "__main__":
    refused = sum(check(Path(sys.argv[1]), cell) for cell in CELLS)
    print(
        f"{refused} fused cells were refused and mended, and {len(CELLS) - refused} others passed"
    )
