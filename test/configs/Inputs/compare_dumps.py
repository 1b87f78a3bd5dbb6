"""Usage: compare_dumps.py DUMPS SCRATCH.  A config and the dump of the same model must agree on
each parameter's name, shape, split counts and stage."""

import lzma
import math
import re
import subprocess
import sys
from pathlib import Path

dumps, scratch = map(Path, sys.argv[1:])
SIZES = "vocab_size: 256, hidden_size: 128, seq_length: 32, use_flash_attention: True"
LLAMA = "type: LlamaConfig, num_heads: 8, n_kv_heads: 4, multiple_of: 32, num_layers: 2"
QWEN = "head_dim: 16, num_attention_heads: 8, num_key_value_heads: 4, intermediate_size: 256, "
QWEN += "num_hidden_layers: 2, model_type: qwen3"
MOE = QWEN + "_moe, num_experts: 4, num_experts_per_tok: 2, moe_intermediate_size: 64"
MOE += ", moe_grouped_gemm: True"
PANGU = "type: PanguAlphaConfig, num_heads: 8, ffn_hidden_size: 512, num_layers: "
SEQUENCE = "use_seq_parallel: True"
CASES = [
    ("gpt2_dp2mp4_train", (2, 4, 1, 1), "", "type: GPT2Config, num_heads: 8, num_layers: 2"),
    ("pangu_dp2mp4_forward", (2, 4, 1, 1), "", PANGU + "2"),
    ("pangu_dp2mp2pp2_train", (2, 2, 2, 1), "", PANGU + "3"),
    ("llama_gqa_dp2mp4_train", (2, 4, 1, 1), "", LLAMA),
    ("llama_flash_seqpar_train", (2, 4, 1, 1), SEQUENCE, LLAMA),
    ("llama_context_parallel_train", (2, 2, 1, 2), "", LLAMA),
    ("llama_pp2_recompute_train", (2, 2, 2, 1), "", LLAMA),
    ("qwen3_dp2mp4_train", (2, 4, 1, 1), "", QWEN),
    ("qwen3_pp2_seqpar_train", (2, 2, 2, 1), SEQUENCE, QWEN),
    ("qwen3_moe_dp2mp2ep2_train", (2, 2, 1, 1), SEQUENCE + ", expert_parallel: 2", MOE),
]


def describe(*arguments):
    printed = subprocess.run(
        ["shard-opt", *arguments, "--propagate"], capture_output=True, text=True
    )
    assert printed.returncode == 0, printed.stderr
    mesh = dict(re.findall(r"(\w+) = (\d+)", re.search(r"shard.mesh .*", printed.stdout)[0]))
    signature = re.search(r"func.func @(?:main|\S+)\(%arg0.*shard\.name.*", printed.stdout)[0]
    found = {}
    for argument in signature.split("%arg")[1:]:
        if "shard.parameter" not in argument:
            continue
        dims = re.search(r"layout<@\w+, \[(.*?)\]", argument)[1]
        dims = re.sub(r"\w+:\(\d+\)(\d+)", r"\1", dims)
        counts = [
            math.prod(int(mesh.get(axis, axis)) for axis in re.findall(r"[a-z0-9]+", dim))
            for dim in re.findall(r"\(.*?\)|\w+", dims)
        ]
        stage = re.search(r"shard.stage = (\d+)", argument)
        shape = re.search(r"tensor<((?:\d+x)*)", argument)[1]
        found[re.search(r'shard.name = "(.*?)"', argument)[1]] = shape, counts, stage and stage[1]
    return found


for name, (dp, mp, pp, cp), parallel, model in CASES:
    [dump] = dumps.glob(name + ".ir*")
    if dump.suffix == ".xz":
        (scratch / "dump.ir").write_bytes(lzma.decompress(dump.read_bytes()))
        dump = scratch / "dump.ir"
    config = scratch / "config.yaml"
    config.write_text(
        f"use_legacy: {'qwen' not in name}\n"
        f"parallel_config: {{data_parallel: {dp}, model_parallel: {mp}, pipeline_stage: {pp}, "
        f"context_parallel: {cp}, micro_batch_num: {pp}, vocab_emb_dp: False, {parallel}}}\n"
        f"model:\n  model_config: {{{SIZES}, {model}}}\n"
    )
    ours, theirs = describe(config), describe(dump, f"--devices={dp * mp * pp * cp}")
    state = re.compile(r"adam_|accu_grads|global_step|learning_rate|fi_accu")
    assert set(ours) == {key for key in theirs if not state.search(key)}, (
        name,
        set(ours) ^ set(theirs),
    )
    for key, value in ours.items():
        wanted = theirs[key] if theirs[key][2] else (*theirs[key][:2], value[2])
        assert value == wanted, (name, key, value, theirs[key])
    print(name, len(ours), "parameters agree")
