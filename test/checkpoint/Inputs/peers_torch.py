"""Checks the tool against folders that Transformers and PyTorch write, and has Transformers load
what the tool writes.  usage: torchrun --nproc-per-node=3 peers_torch.py FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from transformers import AutoConfig, AutoModelForCausalLM

work = Path(sys.argv[1])
SIZES = {
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": 120,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
MODELS = {
    **dict.fromkeys(["llama", "mistral", "mixtral", "qwen2", "qwen3", "phi3", "phi"], SIZES),
    **dict.fromkeys(["gemma", "gemma2", "olmo2", "starcoder2", "gpt_neox", "cohere"], SIZES),
    **dict.fromkeys(["qwen2_moe", "qwen3_moe"], SIZES | EXPERTS),
    "gpt2": {"n_embd": 48, "n_layer": 2, "n_head": 6, "vocab_size": 120},
    "deepseek_v3": SIZES
    | {"num_key_value_heads": 6, "first_k_dense_replace": 1, "moe_intermediate_size": 12}
    | {"n_routed_experts": 8, "q_lora_rank": 16, "kv_lora_rank": 8},
}


def build(kind):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **MODELS[kind]))


def succeeds(*arguments):
    return subprocess.run(["shard-ckpt", *arguments, "--werror"]).returncode == 0


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    assert all(torch.equal(actual[name], expected[name]) for name in expected)


def check_transformers(kind):
    model, folder, out = build(kind), work / kind, work / f"{kind}_out"
    model.save_pretrained(folder, max_shard_size="60KB")
    assert succeeds("reshard", folder, out, "--max-file-size=25KB"), kind
    shutil.copy(folder / "config.json", out / "rank_0")
    loaded = AutoModelForCausalLM.from_pretrained(out / "rank_0")
    assert_same(loaded.state_dict(), model.state_dict())
    max(folder.glob("*.safetensors")).unlink()
    assert not succeeds("check", folder), kind


def check_shards(name, whole, **options):
    mesh, folder = init_device_mesh("cpu", (3,)), work / name
    split = {key: distribute_tensor(value, mesh, [Shard(0)]) for key, value in whole.items()}
    writer = dcp.HuggingFaceStorageWriter(str(folder), save_distributed=True, **options)
    dcp.save(split | {"step": torch.tensor(7)}, storage_writer=writer)
    if dist.get_rank() != 0:
        return
    assert succeeds("reshard", folder, work / f"{name}_out")
    merged = load_file(work / f"{name}_out/rank_0/model.safetensors")
    assert_same(merged, whole | {"step": torch.tensor(7)})
    for path in sorted(folder.glob("*.safetensors")):
        path.rename(work / "aside")
        assert not succeeds("check", folder), path
        (work / "aside").rename(path)


dist.init_process_group("gloo")
llama = build("llama").state_dict()
check_shards("even", llama)
check_shards("uneven", {"a": torch.arange(70.0).reshape(10, 7), "b": torch.arange(2.0)})
files = {name: 1 + number % 2 for number, name in enumerate([*llama, "step"])}
check_shards("two_files", llama, fqn_to_index_mapping=files)
if dist.get_rank() == 0:
    for kind in MODELS:
        check_transformers(kind)
    print(f"{len(MODELS)} architectures and 3 distributed checkpoints came back identical")
dist.destroy_process_group()
