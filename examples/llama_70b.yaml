# A MindFormers config for Llama 2 70B on 64 devices, cut down to the keys that matter here.
run_mode: train
use_parallel: True
runner_config:
  batch_size: 1
parallel:
  parallel_mode: 1
  full_batch: True
  enable_parallel_optimizer: True
parallel_config:
  data_parallel: 1
  model_parallel: 8
  pipeline_stage: 8
  micro_batch_num: 64
  use_seq_parallel: True
recompute_config:
  recompute: True
model:
  model_config:
    type: LlamaConfig
    seq_length: 4096
    hidden_size: 8192
    intermediate_size: 28672
    num_layers: 80
    num_heads: 64
    n_kv_heads: 8
    vocab_size: 32000
    compute_dtype: bfloat16
    param_init_type: float32
    use_flash_attention: True
    offset: 0
  arch:
    type: LlamaForCausalLM
