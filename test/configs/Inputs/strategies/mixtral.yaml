use_legacy: True
parallel: {enable_parallel_optimizer: True, parallel_optimizer_config: {parallel_optimizer_threshold: 0}}
parallel_config: {data_parallel: 4, model_parallel: 2, expert_parallel: 2, use_seq_parallel: True, vocab_emb_dp: False}
model:
  model_config: {vocab_size: 256, hidden_size: 128, num_heads: 8, seq_length: 32, use_flash_attention: True, num_layers: 2, type: LlamaConfig, n_kv_heads: 4, multiple_of: 32}
moe_config: {expert_num: 4, num_experts_chosen: 2, routing_policy: TopkRouterV2}
