"""Checks that MindSpore and the safetensors package load what the tool writes, and takes the real
GPT-2 through two plans and back.  usage: peers.py FOLDER
"""

import filecmp
import json
import subprocess
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

work = Path(sys.argv[1])
work.mkdir(parents=True)
samples = Path(__file__).parent / "mindspore"


def reshard(source, name, *options):
    subprocess.run(["shard-ckpt", "reshard", source, work / name, *options], check=True)
    return work / name


def load_with_mindspore(path):
    loaded = ms.load_checkpoint(str(path), format=path.suffix[1:])
    return {k: v if isinstance(v, str) else v.asnumpy() for k, v in loaded.items()}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        value, other = np.asarray(value), np.asarray(actual[name])
        assert (other.dtype, other.shape) == (value.dtype, value.shape), name
        assert other.tobytes() == value.tobytes(), name


def check_types():
    original = load_with_mindspore(samples / "dtypes_crc.ckpt")
    there = reshard(samples / "dtypes_crc.ckpt", "there", "--format=safetensors")
    back = reshard(there, "back", "--format=ckpt")
    assert_same(load_with_mindspore(back / "rank_0/model.ckpt"), original)
    del original["note"]
    assert_same(load_with_mindspore(there / "rank_0/model.safetensors"), original)


def check_large_tensor():
    """Past 512 MiB, a .ckpt spreads a tensor over several values."""
    values = np.arange(140 << 20, dtype=np.int32).reshape(140, -1)
    ms.save_checkpoint([{"name": "w", "data": ms.Tensor(values)}], str(work / "large.ckpt"))
    written = reshard(work / "large.ckpt", "large") / "rank_0/model.ckpt"
    assert filecmp.cmp(written, work / "large.ckpt", shallow=False)


def is_refused(path, *options):
    return subprocess.run(["shard-ckpt", "check", path, *options]).returncode == 1


def check_scalars_under_a_crc():
    numbers = {"epoch_num": 3, "step_num": 100_000_003, "zero": 0, "rate": 0.5, "flag": True}
    tensors = [{"name": "w", "data": ms.Tensor(np.arange(4, dtype=np.int32))}]
    for kind in "ckpt", "safetensors":
        path = work / f"crc.{kind}"
        ms.save_checkpoint(tensors, str(path), format=kind, crc_check=True, append_dict=numbers)
        written = reshard(path, f"crc_{kind}") / f"rank_0/model.{kind}"
        assert_same(load_with_mindspore(written), load_with_mindspore(path))


def check_unified_folder():
    strategy = str(samples / "dp2mp4_strategy.ckpt")
    rng = np.random.default_rng(0)
    whole = {
        name: rng.random([16] * len(layout.tensor_map[0].dim), np.float32)
        for name, layout in ms.parallel.build_searched_strategy(strategy).items()
    }
    whole["loss_scale"] = np.float32([1024])
    save_file(whole, work / "whole.safetensors")
    ranks = reshard(work / "whole.safetensors", "ranks", "--to", strategy)
    for record in ranks.glob("*/.shard-layout.json"):
        record.unlink()
    ms.parallel.unified_safetensors(str(ranks), strategy, str(work / "unified"), max_process_num=1)
    merged = reshard(work / "unified", "from_unified", "--werror")
    assert_same(load_file(merged / "rank_0/model.safetensors"), whole)
    (work / "unified/part0.safetensors").unlink()
    assert is_refused(work / "unified")

    shards = reshard(merged, "unified_by_us", "--max-file-size=4KB") / "rank_0"
    ms.parallel.load_distributed_checkpoint(
        None,
        predict_strategy=strategy,
        format="safetensors",
        unified_safetensors_dir=str(shards),
        dst_safetensors_dir=str(work / "loaded"),
        rank_id=3,
    )
    expected = load_file(ranks / "rank_3/model.safetensors")
    del expected["loss_scale"]
    assert_same(load_file(next(work.glob("loaded/rank_3/*.safetensors"))), expected)


def check_gpt2():
    path = hf_hub_download("openai-community/gpt2", "model.safetensors")
    whole = load_file(path)
    plans = Path(__file__).parents[3] / "examples" / "checkpoints"
    first = reshard(path, "tp4", "--to", plans / "gpt2_tp4.yaml")
    rank = load_file(first / "rank_1/model.safetensors")
    thirds = np.split(whole["h.3.attn.c_attn.weight"], 3, axis=1)
    expected = np.concatenate([third[:, 192:384] for third in thirds], axis=1)
    assert np.array_equal(rank["h.3.attn.c_attn.weight"], expected)
    assert np.array_equal(rank["wte.weight"], whole["wte.weight"][12608:25216])

    second = reshard(first, "pp2_tp3", "--to", plans / "gpt2_pp2_tp3.yaml", "--format=ckpt")
    last = load_with_mindspore(second / "rank_5/model.ckpt")
    assert np.array_equal(last["h.11.mlp.c_proj.weight"], whole["h.11.mlp.c_proj.weight"][2048:])
    assert "wte.weight" in last and "h.0.ln_1.weight" not in last

    merged = reshard(second, "merged", "--format=safetensors") / "rank_0/model.safetensors"
    assert_same(load_file(merged), whole)
    assert_same(load_with_mindspore(merged), whole)
    shards = reshard(merged, "shards", "--max-file-size=200MB") / "rank_0"
    files = json.loads((shards / "model.safetensors.index.json").read_text())["weight_map"]
    assert_same(
        {k: v for f in set(files.values()) for k, v in load_file(shards / f).items()}, whole
    )
    print(f"all {len(whole)} tensors of GPT-2 came back identical")


check_types()
check_scalars_under_a_crc()
check_unified_folder()
check_large_tensor()
check_gpt2()
