run_mode: train
use_parallel: True
runner_config: {batch_size: 1}
parallel: {parallel_mode: 1, full_batch: True}
parallel_config: {data_parallel: 2, model_parallel: 2, pipeline_stage: 2, micro_batch_num: 2}
model:
  model_config: {type: LlamaConfig, seq_length: 32, hidden_size: 64, intermediate_size: 128,
                 num_layers: 2, num_heads: 4, vocab_size: 256}
  arch: {type: LlamaForCausalLM}
