use_legacy: False
parallel: {enable_parallel_optimizer: True, parallel_optimizer_config: {parallel_optimizer_threshold: 0}}
parallel_config: {data_parallel: 2, model_parallel: 2, expert_parallel: 2, use_seq_parallel: True, vocab_emb_dp: False}
model:
  model_config: {vocab_size: 256, hidden_size: 128, num_attention_heads: 8, seq_length: 32, use_flash_attention: True, num_hidden_layers: 2, head_dim: 16, num_key_value_heads: 4, model_type: qwen3_moe, moe_grouped_gemm: True, num_experts: 4, num_experts_per_tok: 2, moe_intermediate_size: 64}
