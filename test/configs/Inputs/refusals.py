"""Usage: refusals.py.  Each config here has one fault, and each fix of it leaves a clean config."""

import fixes

M, P, R = "model.model_config.", "parallel_config.", "recompute_config."
SCHEDULE, OPTIMIZER = "parallel.pipeline_config", "parallel.parallel_optimizer_config."
COMMON = {
    "run_mode": "train",
    "use_parallel": True,
    P + "data_parallel": 4,
    P + "model_parallel": 2,
    M + "seq_length": 32,
    M + "hidden_size": 128,
    M + "intermediate_size": 256,
    M + "vocab_size": 256,
}
LLAMA = COMMON | {
    "model.arch.type": "LlamaForCausalLM",
    M + "type": "LlamaConfig",
    M + "num_layers": 4,
    M + "num_heads": 8,
}
QWEN = COMMON | {
    "use_legacy": False,
    M + "model_type": "qwen3",
    M + "architectures": ["Qwen3ForCausalLM"],
    M + "num_hidden_layers": 4,
    M + "num_attention_heads": 8,
    M + "num_key_value_heads": 4,
    M + "head_dim": 16,
}
MOE = QWEN | {
    M + "model_type": "qwen3_moe",
    M + "architectures": ["Qwen3MoeForCausalLM"],
    M + "num_experts": 8,
    M + "num_experts_per_tok": 2,
    M + "moe_intermediate_size": 64,
    M + "moe_grouped_gemm": True,
    P + "use_seq_parallel": True,
    P + "expert_parallel": 2,
}
DEEPSEEK = COMMON | {
    "use_legacy": False,
    M + "model_type": "deepseek_v3",
    M + "architectures": ["DeepseekV3ForCausalLM"],
    M + "num_hidden_layers": 4,
    M + "num_attention_heads": 8,
    M + "num_nextn_predict_layers": 0,
    M + "multi_latent_attention": True,
    M + "n_routed_experts": 16,
    M + "moe_intermediate_size": 64,
    M + "moe_grouped_gemm": True,
    P + "use_seq_parallel": True,
}
SWAP = {
    "swap_config.swap": True,
    "swap_config.layer_swap": [{"backward_prefetch": 1, "layers": [0]}],
}
STAGES = {P + "data_parallel": 2, P + "pipeline_stage": 2, P + "micro_batch_num": 4}
CHUNKS, FLASH = {M + "pp_interleave_num": 2}, {M + "use_flash_attention": True}
CONTEXT = {P + "data_parallel": 2, P + "context_parallel": 2}
SPLIT = {P + "seq_split_num": 2}
EXPERTS = {"moe_config.expert_num": 4, "moe_config.routing_policy": "TopkRouterV2"}
GRID = FLASH | {M + "use_3d_tensor_parallel": True, M + "tp_x": 2, P + "use_seq_parallel": True}


def schedule(name, interleaves=True):
    return STAGES | {SCHEDULE: {"pipeline_interleave": interleaves, "pipeline_scheduler": name}}


def stage_map(first, count, offset):
    return {M + "pipeline_stage": {"start_stage": first, "stage_num": count, "offset": offset}}


# By the rule that reports them. All are for 8 devices.
REFUSED = {
    "unknown-key": [
        LLAMA | {P + "use_seq_paralel": True},
        LLAMA | {P + "auto_parallel": False},
        LLAMA | {P + "enable_parallel_optimizer": True},
        LLAMA | {"runner_config.gradient_accumulation_step": 4},
        LLAMA | {"moe_config.num_experts": 4, "moe_config.routing_policy": "TopkRouterV2"},
        LLAMA | {"parallel.enable_all_to_all": True},
        LLAMA | {"model.arch.name": "llama"},
        QWEN | {M + "hidden_ac": "silu"},
    ],
    "bad-input": [
        LLAMA | {"parallel.parallel_mode": "semi_auto_parallel"},
        LLAMA | {OPTIMIZER + "optimizer_level": "level4"},
        LLAMA | {R + "recompute": 1},
        LLAMA | {R + "mp_comm_recompute": 1},
        LLAMA | {P + "model_parallel": "2"},
        LLAMA | {P + "context_parallel_algo": "hybird_cp"},
        LLAMA | {M + "type": "LLamaConfig", "train_dataset.data_loader.type": "MindDataset"},
        LLAMA | {"model.arch.type": "LlamaForCausalLm"},
        LLAMA | schedule("1F1B"),
        QWEN | {M + "attention_dropout": 0},
        QWEN | {M + "hidden_act": "siglu"},
        QWEN | {M + "architectures": ["Qwen3ForCasualLM"]},
        LLAMA | {M + "pipeline_stage": 1},
        LLAMA | {M + "qkv_has_bias": "False"},
        LLAMA | {M + "attn_proj_has_bias": 1},
    ],
    "unsupported": [QWEN | {M + "model_type": "qwen_3"}],
    "model-sizes": [
        LLAMA | {M + "hidden_size": 130},
        LLAMA | {M + "num_heads": 6},
        LLAMA | {M + "n_kv_heads": 3},
    ],
    "setting-conflict": [
        LLAMA | {"parallel.auto_pipeline": True},
        LLAMA
        | {
            OPTIMIZER + "optimizer_level": "level1",
            OPTIMIZER + "gradient_accumulation_shard": False,
        },
        LLAMA | {"parallel.dataset_strategy": [[2, 1]]},
        LLAMA | STAGES | CHUNKS | {SCHEDULE: {"pipeline_interleave": True}},
        LLAMA | STAGES | {SCHEDULE: {"pipeline_scheduler": "1f1b"}},
        LLAMA | schedule("gpipe", False),
        LLAMA | schedule("seqvpp"),
        LLAMA | schedule("seqpipe") | SPLIT,
        LLAMA | schedule("seqpipe") | SPLIT | FLASH | {R + "recompute": True},
        LLAMA | CONTEXT,
        LLAMA | {M + "use_ring_attention": True},
        LLAMA | {M + "use_attn_mask_compression": True},
        LLAMA | {M + "fine_grain_interleave": 2},
        LLAMA
        | {
            M + "fine_grain_interleave": 2,
            "parallel.parallel_mode": 0,
            P + "data_parallel": 8,
            P + "model_parallel": 1,
        },
        LLAMA | EXPERTS,
        LLAMA | {"moe_config.expert_num": 4, P + "use_seq_parallel": True},
        LLAMA | FLASH | {M + "use_eod_attn_mask_compression": True},
        QWEN | {M + "use_attn_mask_compression": True},
        DEEPSEEK | {M + "first_k_dense_replace": 5},
        LLAMA | {"moe_config.num_experts_chosen": 2},
        LLAMA | {"moe_config.shared_expert_num": 1},
        LLAMA | {"moe_config.use_gmm": True},
        LLAMA | {SCHEDULE: {}},
        LLAMA | {SCHEDULE: schedule("1f1b")[SCHEDULE], M + "pp_interleave_num": 3},
        LLAMA | {SCHEDULE: schedule("zero_bubble_v")[SCHEDULE]},
        LLAMA | GRID | {M + "tp_x": 4},
        LLAMA | GRID | {P + "use_seq_parallel": False},
        LLAMA | GRID | EXPERTS,
        QWEN | schedule("1f1b"),
        QWEN | schedule("zero_bubble_v"),
        QWEN | schedule("seqpipe") | CHUNKS | SPLIT,
        QWEN | {"micro_batch_interleave_num": 2},
        QWEN | {M + "num_layers": 2},
        QWEN | {"use_legacy": True},
        QWEN | CONTEXT,
        QWEN | CONTEXT | FLASH | {P + "context_parallel_algo": "hybrid_cp"},
        QWEN
        | {
            M + "seq_length": 2048,
            M + "use_flash_attention": False,
            M + "use_attn_mask_compression": True,
        },
        QWEN | {P + "data_parallel": 8, P + "model_parallel": 1, P + "use_seq_parallel": True},
        QWEN | {R + "recompute_slice_activation": True},
        QWEN | {"parallel.parallel_mode": 2},
        QWEN | {M + "rotary_dtype": "float16"},
        MOE | {M + "moe_token_dispatcher_type": "alltoall_deredundency"},
        MOE | {M + "n_group": 3, M + "topk_group": 2},
        MOE | {M + "n_group": 4, M + "topk_group": 3},
        MOE | {M + "moe_grouped_gemm": False},
        MOE | {M + "num_experts_per_tok": 1},
        MOE | {M + "add_bias_linear": True},
        MOE | {P + "use_seq_parallel": False},
        MOE | {M + "moe_token_dispatcher_type": "allgather"},
        QWEN | {M + "bias_swiglu_fusion": True},
        QWEN | {M + "mtp_depth": 2},
        QWEN | {M + "moe_router_enable_expert_bias": True},
        QWEN | {M + "topk_group": 2},
    ],
    "layer-count": [
        LLAMA | STAGES | {M + "num_layers": 5},
        LLAMA | STAGES | stage_map(0, 2, [1, 1]),
        LLAMA | STAGES | {M + "offset": [0, 0, 0]},
        LLAMA | STAGES | {R + "recompute": [1, 1, 1]},
        LLAMA | STAGES | {R + "select_recompute": {"add": [1, 1, 1]}},
        LLAMA | schedule("1f1b") | CHUNKS | {R + "recompute": [[1, 1]]},
        QWEN | schedule("zero_bubble_v") | CHUNKS | {R + "recompute": [1, 1]},
        LLAMA | SWAP | {R + "recompute": [[1], [1]]},
        LLAMA | SWAP | {R + "select_recompute": ["add"]},
        LLAMA | SWAP | {R + "select_recompute": {"add": True, "mul": False, "cast": [1]}},
    ],
    "empty-stage": [LLAMA | schedule("1f1b") | {M + "pp_interleave_num": 3}],
    "indivisible": [
        LLAMA | {M + "n_kv_heads": 1},
        LLAMA | {M + "intermediate_size": 255},
        QWEN | {M + "vocab_size": 255},
        MOE | {P + "expert_parallel": 3},
        LLAMA
        | CONTEXT
        | FLASH
        | {P + "context_parallel_algo": "hybrid_cp", P + "ulysses_degree_in_cp": 4},
    ],
    "world-size": [LLAMA | {P + "data_parallel": 2}],
}
# MindFormers builds these, but not as they were meant, or fails only when it compiles.
BUILT = {
    "setting-conflict": [LLAMA | {"parallel.full_batch": False}],
    "bad-input": [LLAMA | {M + "qkv_concat": "False"}],
    "model-sizes": [MOE | {M + "num_experts_per_tok": 9}],
    "strategy-arity": [
        LLAMA | {"parallel.dataset_strategy": [[4, 1]], "train_dataset.input_columns": ["a", "b"]}
    ],
    "indivisible": [LLAMA | schedule("seqpipe") | FLASH | {P + "seq_split_num": 3}],
    "micro-batches": [LLAMA | STAGES | {P + "micro_batch_num": 1}],
    "empty-stage": [LLAMA | STAGES | stage_map(1, 1, 0)],
}
# These get a warning, and MindFormers builds them.
WARNED = {
    "unchecked": [LLAMA | {"use_parallel": False}],
    "indivisible": [LLAMA | {M + "vocab_size": 255}],
    "ignored-setting": [
        LLAMA | {P + "expert_parallel": 2},
        LLAMA
        | {
            M + "expert_num": 4,
            P + "use_seq_parallel": True,
            "moe_config.routing_policy": "TopkRouterV2",
        },
        LLAMA | {"parallel.parallel_mode": 0},
        LLAMA | {M + "n_kv_head": 4},
        LLAMA | {M + "num_key_value_heads": 2},
        LLAMA | {M + "head_dim": 32},
        LLAMA | {P + "optimizer_shard": True},
        LLAMA | {"use_seq_parallel": True},
        LLAMA | {"recompute_confg.recompute": True},
        LLAMA | STAGES | CHUNKS,
        LLAMA | stage_map(0, 2, 0),
        QWEN | {M + "untie_embeddings_and_output_weights": False},
    ],
}
# MindFormers 1.7 builds this.
RETIRED = {"unknown-key": [QWEN | {M + "residual_dtype": "float32"}]}
CLEAN = [
    LLAMA,
    LLAMA | {M + "attn_proj_has_bias": True, M + "qkv_has_bias": True},
    LLAMA | STAGES | stage_map(0, 2, [1, -1]),
    LLAMA | STAGES | stage_map(0, 1, 0),
    QWEN,
    QWEN | {M + "tie_word_embeddings": True, M + "add_bias_linear": True},
    QWEN | {M + "intermediate_size": None, M + "head_dim": None},
    MOE,
    MOE | {M + "n_shared_experts": 1},
    MOE | {M + "gated_linear_unit": False},
    DEEPSEEK | {M + "qk_layernorm": True},
    MOE | {M + "moe_intermediate_size": None},
    QWEN | {M + "fp16_lm_cross_entropy": True, M + "max_position_embeddings": None},
]
# MindFormers refuses these, and nothing tells which value was meant.
UNFIXED = [
    LLAMA | {M + "multiple_of": 0},
    MOE | {M + "moe_token_drop_policy": None},
    QWEN | {M + "max_position_embeddings": None, M + "position_embedding_type": "yarn"},
    *(
        LLAMA | {"parallel." + key: None}
        for key in (
            "enable_parallel_optimizer",
            "enable_alltoall",
            "loss_repeated_mean",
            "sharding_propagation",
            "force_fp32_communication",
            "optimizer_weight_shard_aggregated_save",
        )
    ),
]


def find_faults(config, devices):
    messages = fixes.check(fixes.save(config, "job.yaml"), devices)
    return [message for message in messages if message["severity"] != "remark"]


def list_cases():
    """Yields each config, its devices, and whether MindFormers builds it."""
    for settings in CLEAN:
        assert not find_faults(fixes.make(settings), 8), settings
        yield fixes.make(settings), 8, True
    for settings in UNFIXED:
        assert [f["severity"] for f in find_faults(fixes.make(settings), 8)] == ["error"], settings
        yield fixes.make(settings), 8, False
    for table in REFUSED, BUILT, WARNED, RETIRED:
        for rule, settings in ((name, each) for name in table for each in table[name]):
            config = fixes.make(settings)
            faults = find_faults(config, 8)
            assert [fault["rule"] for fault in faults] == [rule], (settings, faults)
            assert (faults[0]["severity"] == "error") == (table in (REFUSED, BUILT)), faults
            yield config, 8, table in (BUILT, WARNED)
            results = list(fixes.list_fixed(config, 8, faults[0]))
            assert results, faults
            if "set " in results[0][0]:
                assert fixes.apply_edits(config, faults[0]) == results[0][1], faults
            for fix, fixed, devices in results:
                assert not find_faults(fixed, devices), (settings, fix, find_faults(fixed, devices))
                yield fixed, devices, True
            # The first fix keeps tensor parallelism, unless one KV head cannot be split.
            before, after = (
                c["parallel_config"]["model_parallel"] for c in (config, results[0][1])
            )
            assert int(before) == after or "n_kv_heads (1)" in faults[0]["message"], faults


if __name__ == "__main__":
    print(len(list(list_cases())), "configs checked")
