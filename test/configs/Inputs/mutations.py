"""One-key mutations of a config. They are made from its keys and values, not from our rules."""

import copy
import math
import random

import yaml

DEGREES = "data_parallel", "model_parallel", "pipeline_stage", "context_parallel"
SECTIONS = [
    "parallel",
    "parallel_config",
    "recompute_config",
    "runner_config",
    "moe_config",
    "model",
]
TOP = "run_mode", "use_legacy", "use_parallel", "micro_batch_interleave_num"
# Keys that the published configs leave out, with values that users give them.
ADDED = {
    "parallel_config.context_parallel": [2, 4],
    "parallel_config.expert_parallel": [2, 3],
    "parallel_config.seq_split_num": [2, 3],
    "parallel_config.context_parallel_algo": ["ulysses_cp", "hybrid_cp", "hybird_cp"],
    "parallel_config.ulysses_degree_in_cp": [2],
    "parallel_config.optimizer_shard": [True],
    "parallel.auto_pipeline": [True, False],
    "parallel.dataset_strategy": [[[1, 1]], [[4, 1]], "data_parallel", "full_batch"],
    "parallel.pipeline_config": [
        {"pipeline_interleave": on} | ({"pipeline_scheduler": name} if name else {})
        for on in (True, False)
        for name in ("", "1f1b", "gpipe", "seqpipe", "seqvpp", "zero_bubble_v")
    ],
    "parallel.parallel_optimizer_config.optimizer_level": ["level1", "level2", "level3"],
    "parallel.parallel_optimizer_config.optimizer_weight_shard_size": [-1, 0, 2],
    "runner_config.gradient_accumulation_steps": [0, 4],
    "recompute_config.recompute": [[1], [1, 1], [[1, 1]], [[1, 1, 1, 1]], [1] * 9],
    "recompute_config.select_recompute": [[1, 1], [[1], [1]], ["add"], {"add": True}, {"add": 1}],
    "recompute_config.select_comm_recompute": [True, [1] * 9],
    "swap_config.swap": [True],
    "moe_config.expert_num": [4],
    "moe_config.use_gmm": [True],
    "moe_config.shared_expert_num": [1],
    "model.model_config.offset": [
        [0, 0],
        [1, -1],
        [1, 0, 0, -1],
        [[0] * 4] * 2,
        [-1] + [0] * 6 + [1],
    ],
    "model.model_config.pp_interleave_num": [2, 3],
    "model.model_config.fine_grain_interleave": [2],
    "model.model_config.pipeline_stage": [2, {"start_stage": 0, "stage_num": 2, "offset": [1, -1]}],
    "model.model_config.n_kv_heads": [2, 8],
    "model.model_config.num_key_value_heads": [2, 8],
    "model.model_config.num_layers": [8],
    "model.model_config.head_dim": [64],
    "model.model_config.n_group": [3, 4],
    "model.model_config.topk_group": [2],
    "model.model_config.mtp_depth": [1, 2],
    "model.model_config.moe_token_dispatcher_type": ["alltoall_deredundency", "allgather"],
    **{
        "model.model_config." + key: [True]
        for key in [
            "qkv_concat",
            "qkv_has_bias",
            "attn_proj_has_bias",
            "attention_bias",
            "tie_word_embeddings",
            "untie_embeddings_and_output_weights",
            "use_ring_attention",
            "use_attn_mask_compression",
            "use_eod_attn_mask_compression",
            "use_3d_tensor_parallel",
            "use_fused_swiglu",
            "moe_router_enable_expert_bias",
        ]
    },
}
REMOVED = object()


def list_leaves(section, path=()):
    for key, value in section.items():
        if isinstance(value, dict):
            yield from list_leaves(value, (*path, key))
        elif (path or (key,))[0] in (*SECTIONS, *TOP):
            yield (*path, key), value


def vary(value):
    if isinstance(value, bool):
        return [not value, int(value), str(value)]
    if isinstance(value, int):
        return [value * 2, value // 2, value + 1, value - 1, 0, str(value)]
    if isinstance(value, float):
        return [value * 2, int(value)]
    if isinstance(value, str):
        return [value.upper(), value[:-1]]
    return [value[:-1], value + value[-1:]] if isinstance(value, list) else []


def list_edits(config):
    """Each is a path, its new last key, and the value."""
    for path, value in list_leaves(config):
        yield path, path[-1][:-1], value
        for other in [REMOVED, None, *vary(value)]:
            if repr(other) != repr(value):
                yield path, path[-1], other
    for path, values in ADDED.items():
        for value in values:
            yield tuple(path.split(".")), path.split(".")[-1], value


def count_devices(config):
    degrees = [(config.get("parallel_config") or {}).get(key, 1) for key in DEGREES]
    return math.prod(degrees) if all(type(n) is int and n > 0 for n in degrees) else None


def make_mutations(paths, count, seed):
    """Yields a name, the mutated config and its devices."""
    configs = {path.name: yaml.safe_load(path.read_text()) for path in paths}
    edits = [(name, edit) for name, config in configs.items() for edit in list_edits(config)]
    chance = random.Random(seed)
    for name, (path, key, value) in chance.sample(edits, count):
        section = config = copy.deepcopy(configs[name])
        for part in path[:-1]:
            section = section.setdefault(part, {})
        section.pop(path[-1], None)
        if value is not REMOVED:
            section[key] = value
        # A changed degree mostly comes with as many devices as it asks for.
        devices = (chance.random() < 0.7 and count_devices(config)) or count_devices(configs[name])
        change = "removed" if value is REMOVED else f"{key}: {value!r}"
        yield f"{name} on {devices}, {'.'.join(path)} -> {change}", config, devices
