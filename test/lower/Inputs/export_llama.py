"""Writes a tiny Transformers Llama as linalg, without source lines. Usage: export_llama.py OUT"""

import sys
from pathlib import Path

import torch
import transformers

import shardopt.torch

config = transformers.LlamaConfig(
    vocab_size=128,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=8,
    num_key_value_heads=2,
)
model = transformers.LlamaForCausalLM(config).eval()
ids = torch.zeros(4, 16, dtype=torch.int64)
module = shardopt.torch.export(model, input_ids=ids, use_cache=False)
heading = f"// Written by `make record-llama` with Transformers {transformers.__version__}.\n"
Path(sys.argv[1]).write_text(heading + shardopt.process(module).output.rstrip() + "\n")
