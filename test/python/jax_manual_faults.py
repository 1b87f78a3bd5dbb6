"""Faults of shard_map from public bug reports and their kin, each beside its right twins."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P
from jax_manual_support import DP, MP, RIGHT, WRONG, Ids, gradient, manual

import shardopt.jax

ROW_PARALLEL = (P("dp"), ((8, 16), P("dp", "mp")), ((16, 12), P("mp")), ((12,), P()))


@manual(WRONG, *ROW_PARALLEL)
def bias_before_allreduce(x, w, b):
    y = x @ w + b  # error: whole-in-sum
    return lax.psum(y, "mp")


@manual(RIGHT, *ROW_PARALLEL)
def bias_after_allreduce(x, w, b):
    return lax.psum(x @ w, "mp") + b


@manual(RIGHT, *ROW_PARALLEL)
def bias_on_rank0(x, w, b):
    return lax.psum(x @ w + jnp.where(lax.axis_index("mp") == 0, b, 0), "mp")


@manual(RIGHT, *ROW_PARALLEL)
def bias_on_rank0_by_branch(x, w, b):
    return lax.psum(lax.cond(lax.axis_index("mp") == 0, lambda y: y + b, lambda y: y, x @ w), "mp")


@manual(RIGHT, *ROW_PARALLEL)
def bias_on_rank0_by_mask(x, w, b):
    return lax.psum(x @ w + b * (lax.axis_index("mp") == 0), "mp")


@manual(WRONG, *ROW_PARALLEL)
def bias_on_rank0_of_another_axis(x, w, b):
    y = x @ w + jnp.where(lax.axis_index("dp") == 0, b, 0)  # error: whole-in-sum
    return lax.psum(y, "mp")


@manual(RIGHT, *ROW_PARALLEL)
def bias_divided(x, w, b):
    return lax.psum(x @ w + b / lax.axis_size("mp"), "mp")


@manual(RIGHT, *ROW_PARALLEL, around=lambda f: lambda x, w, b: f(x, w, b / MP))
def bias_divided_outside(x, w, b):
    return lax.psum(x @ w + b, "mp")


@manual(RIGHT, *ROW_PARALLEL)
def bias_allowed(x, w, b):
    with shardopt.jax.allow("whole-in-sum"):
        y = x @ w + b
    return lax.psum(y, "mp")


@manual(WRONG, *ROW_PARALLEL)
def bias_allowed_under_another_rule(x, w, b):
    with shardopt.jax.allow("result-layout"):
        y = x @ w + b  # error: whole-in-sum
    return lax.psum(y, "mp")


@manual(WRONG, *ROW_PARALLEL, check_vma=True)
def bias_before_scatter(x, w, b):
    y = x @ w + b  # error: whole-in-sum
    return lax.pmax(lax.psum_scatter(y, "mp", scatter_dimension=1, tiled=True).max(1), "mp")


@manual(WRONG, *ROW_PARALLEL)
def activation_before_allreduce(x, w, b):
    y = jnp.tanh(x @ w)  # error: nonlinear-pending
    return lax.psum(y, "mp") + b


@manual(WRONG, *ROW_PARALLEL)
def max_of_partial_sum(x, w, b):
    y = (x @ w).max(1)  # error: nonlinear-pending
    return lax.psum(y, "mp")


@manual(RIGHT, *ROW_PARALLEL)
def max_of_total(x, w, b):
    return lax.psum(x @ w, "mp").max(1)


@manual(WRONG, *ROW_PARALLEL)
def sum_by_max(x, w, b):
    return lax.pmax(x @ w, "mp") + b  # error: wrong-combiner


@manual(WRONG, *ROW_PARALLEL)
def sum_by_mean(x, w, b):
    return lax.pmean(x @ w, "mp") + b  # warning: wrong-combiner


@manual(WRONG, *ROW_PARALLEL)
def sum_by_mean_in_two_steps(x, w, b):
    total = lax.psum(x @ w, "mp")
    return total / MP + b  # warning: wrong-combiner


@manual(WRONG, *ROW_PARALLEL)
def allreduce_forgotten(x, w, b):
    return x @ w  # error: result-layout


@manual(WRONG, *ROW_PARALLEL)
def allreduce_twice(x, w, b):
    y = lax.psum(x @ w, "mp")
    return lax.psum(y, "mp") + b  # error: collective-state


def mlp(x, up, down):
    return lax.psum(jax.nn.gelu(x @ up) @ down, "mp") + x


@manual(WRONG, P("dp"), ((8, 16), P("dp")), ((16, 32), P()), ((32, 16), P()))
def allreduce_of_replicated(x, up, down):
    return lax.psum(jax.nn.gelu(x @ up) @ down, "mp") + x  # error: collective-state


MEGATRON = (P("dp"), ((8, 16), P("dp")), ((16, 32), P(None, "mp")), ((32, 16), P("mp")))
manual(RIGHT, *MEGATRON)(mlp)


@manual(RIGHT, *MEGATRON, around=gradient)
def gradient_of_mlp(x, up, down):
    return mlp(x, up, down)


@manual(RIGHT, *MEGATRON, around=gradient, check_vma=True)
def gradient_of_checked_mlp(x, up, down):
    return mlp(x, up, down)


@manual(RIGHT, *MEGATRON, around=lambda f: lambda x, up, down: f(jnp.sin(x.T).T, up, down) @ up)
def mlp_between_automatic_parts(x, up, down):
    return mlp(x, up, down)


@manual(RIGHT, *MEGATRON, around=lambda f: gradient(jax.checkpoint(f)), check_vma=True)
def gradient_of_scanned_layers(x, up, down):
    return lax.scan(lambda h, _: (mlp(h, up, down) / 4, None), x, length=3)[0]


@manual(RIGHT, P(), ((8, 16), P()), *MEGATRON[2:], axis_names={"mp"}, check_vma=True)
def partly_manual(x, up, down):
    return mlp(x, up, down)


@manual(RIGHT, P(("dp", "mp")), ((8, 16), P(("dp", "mp"))), *MEGATRON[2:], around=gradient)
def sequence_parallel(x, up, down):
    whole = lax.all_gather(x, "mp", tiled=True)
    return lax.psum_scatter(jax.nn.gelu(whole @ up) @ down, "mp", tiled=True) + x


@manual(RIGHT, P("dp"), ((8, 16), P("dp")), ((16, 12), P("dp")), around=gradient, check_vma=True)
def fully_sharded(x, w):
    return x @ lax.all_gather(w, "dp", tiled=True)


VOCABULARY = (P("dp"), ((6, 16), P("dp", "mp")), (Ids((6,), 16), P("dp")))


def split_log_probabilities(logits):
    shifted = logits - lax.pmax(logits.max(1, keepdims=True), "mp")
    return shifted - jnp.log(lax.psum(jnp.exp(shifted).sum(1, keepdims=True), "mp"))


def pick_own(values, labels):
    local = labels - lax.axis_index("mp") * values.shape[1]
    return (values * jax.nn.one_hot(local, values.shape[1])).sum(1)


@manual(RIGHT, *VOCABULARY)
def cross_entropy(logits, labels):
    return -lax.psum(pick_own(split_log_probabilities(logits), labels), "mp")


@manual(RIGHT, *VOCABULARY)
def cross_entropy_by_index(logits, labels):
    local = labels - lax.axis_index("mp") * 4
    picked = split_log_probabilities(logits)[jnp.arange(3), jnp.clip(local, 0, 3)]
    return -lax.psum(jnp.where((local >= 0) & (local < 4), picked, 0), "mp")


@manual(WRONG, *VOCABULARY)
def gathered_logits_as_shards(logits, labels):
    logits = lax.all_gather(logits, "mp", axis=1, tiled=True)
    total = lax.psum(jnp.exp(logits).sum(1), "mp")  # error: collective-state
    return jnp.log(total) - lax.psum(pick_own(logits, labels), "mp")


@manual(WRONG, *VOCABULARY)
def label_smoothing_local_vocab(logits, labels):
    values = split_log_probabilities(logits)
    picked = lax.psum(pick_own(values, labels), "mp")
    return -0.9 * picked - 0.1 * values.mean(1)  # error: result-layout


@manual(RIGHT, *VOCABULARY)
def label_smoothing(logits, labels):
    values = split_log_probabilities(logits)
    picked = lax.psum(pick_own(values, labels), "mp")
    return -0.9 * picked - 0.1 * lax.psum(values.sum(1), "mp") / 16


@manual(RIGHT, P("dp"), ((16, 8), P("mp")), (Ids((6, 5), 16), P("dp")))
def split_embedding(table, ids):
    local = ids - lax.axis_index("mp") * 4
    owned = (local >= 0) & (local < 4)
    return lax.psum(table[jnp.where(owned, local, 0)] * owned[..., None], "mp")


FEATURES = (P("dp", "mp"), ((6, 16), P("dp", "mp")))


@manual(WRONG, *FEATURES)
def norm_over_local_slice(x):
    return x * lax.rsqrt((x * x).mean(1, keepdims=True))  # warning: local-statistic


@manual(RIGHT, *FEATURES)
def norm_over_all(x):
    centred = x - lax.pmean(x.mean(1, keepdims=True), "mp")
    return centred * lax.rsqrt(lax.pmean((centred**2).mean(1, keepdims=True), "mp") + 1e-5)


@manual(WRONG, *FEATURES)
def softmax_over_local_slice(x):
    return jax.nn.softmax(x)  # warning: local-statistic


@manual(WRONG, P("mp"), ((16, 6), P("mp")), around=gradient)
def norm_over_local_rows_in_a_gradient(x):
    return x * lax.rsqrt((x * x).sum(0))  # warning: local-statistic


@manual(WRONG, P(), ((8, 4), P("mp")))
def sum_of_local_means(x):
    local = x.mean()  # warning: local-statistic
    return lax.psum(local, "mp")


def mask_rows(x, rows):
    return ((jnp.arange(x.shape[0]) + lax.axis_index("dp") * x.shape[0]) < rows)[:, None] + 0 * x


@manual(WRONG, P(), ((4, 4), P("dp")))
def mean_of_uneven_shards(x):
    real = mask_rows(x, 3)
    local = (x * real).sum() / real.sum()  # warning: local-statistic
    return lax.pmean(local, "dp")


@manual(RIGHT, P(), ((4, 4), P("dp")))
def mean_of_all_shards(x):
    real = mask_rows(x, 3)
    return lax.psum((x * real).sum(), "dp") / lax.psum(real.sum(), "dp")


def get_gradient(w, x):
    return jax.grad(lambda w: jnp.tanh(x @ w).mean())(w)


DATA_PARALLEL = (P(), ((16, 4), P()), ((8, 16), P("dp")))


@manual(WRONG, *DATA_PARALLEL)
def gradient_not_reduced(w, x):
    return w - 0.1 * get_gradient(w, x)  # error: unreduced-gradient


@manual(WRONG, *DATA_PARALLEL)
def gradient_reduced_over_another_axis(w, x):
    return w - 0.1 * lax.pmean(get_gradient(w, x), "mp")  # error: unreduced-gradient


@manual(RIGHT, *DATA_PARALLEL)
def weight_decay_before_mean(w, x):
    return w - 0.1 * lax.pmean(get_gradient(w, x) + 0.01 * w, "dp")


@manual(RIGHT, *DATA_PARALLEL)
def mean_of_updated_weights(w, x):
    return lax.pmean(w - 0.1 * get_gradient(w, x), "dp")


@manual(RIGHT, *DATA_PARALLEL)
def clipped_update(w, x):
    step = lax.pmean(get_gradient(w, x), "dp")
    return w - step / jnp.maximum(1, jnp.linalg.norm(step))


@manual(RIGHT, *DATA_PARALLEL)
def sharded_optimizer(w, x):
    step = lax.psum_scatter(get_gradient(w, x), "dp", tiled=True) / DP
    own = lax.dynamic_slice_in_dim(w, lax.axis_index("dp") * 8, 8)
    return lax.all_gather(own - step / (jnp.abs(step) + 1), "dp", tiled=True)


SEQUENCE_NORM = (P(), ((16,), P()), ((8, 16), P("mp")))


def get_norm_gradient(scale, x):
    return jax.grad(lambda s: jnp.sin(x * lax.rsqrt((x * x).mean(1, keepdims=True)) * s).sum())(
        scale
    )


@manual(WRONG, *SEQUENCE_NORM)
def norm_grad_partial_under_sp(scale, x):
    return scale - 0.1 * get_norm_gradient(scale, x)  # error: unreduced-gradient


@manual(RIGHT, *SEQUENCE_NORM)
def norm_grad_reduced(scale, x):
    return scale - 0.1 * lax.psum(get_norm_gradient(scale, x), "mp")


TIED = (P(), ((16, 8), P()), ((4, 8), P()), (Ids((4,), 16), P()))


def get_stage_gradient(table, h, ids):
    first = jax.grad(lambda t: (t[ids] * h).sum())
    last = jax.grad(lambda t: jnp.tanh(h @ t.T).sum())
    return lax.cond(lax.axis_index("dp") == 0, first, last, table)


@manual(WRONG, *TIED)
def tied_embedding_grads_unsynced(table, h, ids):
    return table - get_stage_gradient(table, h, ids)  # error: result-layout


@manual(RIGHT, *TIED)
def tied_embedding_grads_synced(table, h, ids):
    return table - lax.psum(get_stage_gradient(table, h, ids), "dp")


def get_mask(x, *axes):
    key = jax.random.key(0)
    for axis in axes:
        key = jax.random.fold_in(key, lax.axis_index(axis))
    return jax.random.bernoulli(key, 0.9, x.shape)


DROPOUT = (P("dp"), ((8, 16), P("dp")))


@manual(WRONG, *DROPOUT)
def dropout_with_one_seed(x):
    return jnp.where(get_mask(x), x / 0.9, 0)  # warning: random-streams


@manual(WRONG, *DROPOUT)
def dropout_with_a_seed_for_each_device(x):
    return jnp.where(get_mask(x, "dp", "mp"), x / 0.9, 0)  # error: random-streams


@manual(RIGHT, *DROPOUT)
def dropout_with_a_seed_for_each_part(x):
    return jnp.where(get_mask(x, "dp"), x / 0.9, 0)


@manual(WRONG, P("mp"), ((8, 16), P("mp")))
def collective_on_one_device(x):
    def total(x):
        return x + lax.psum(x.sum(0), "mp")  # error: collective-order

    return lax.cond(lax.axis_index("mp") == 0, total, lambda x: x, x)


@manual(RIGHT, *DATA_PARALLEL)
def gradient_by_hand(w, x):
    return w - lax.pmean(x.T @ jnp.tanh(x @ w), "dp")


@manual(WRONG, *DATA_PARALLEL)
def accumulator_reduced_each_time(w, x):
    def add(total, rows):
        return lax.psum(total + get_gradient(w, rows), "dp"), None  # error: whole-in-sum

    return w - lax.scan(add, jnp.zeros_like(w), x.reshape(2, 2, 16))[0]


@manual(RIGHT, *DATA_PARALLEL)
def accumulator_reduced_once(w, x):
    def add(total, rows):
        return total + get_gradient(w, rows), None

    return w - lax.pmean(lax.scan(add, jnp.zeros_like(w), x.reshape(2, 2, 16))[0], "dp")


@manual(WRONG, P("mp"), ((8, 4), P("mp")))
def sums_in_odd_groups(x):
    odd = [[0, 3], [1, 2]]
    return x / lax.psum((x * x).sum(0), "mp", axis_index_groups=odd)  # warning: unchecked


@manual(WRONG, P(), ((8, 4), P("mp")))
def sum_around_half_a_ring(x):
    own = x.sum(0)
    return own + lax.ppermute(own, "mp", [(0, 1), (1, 2), (2, 3), (3, 0)])  # warning: unchecked


@manual(WRONG, P("mp"), ((8, 4), P("mp")))
def kernel_without_a_rule(x):
    kernel = jax.ffi.ffi_call("kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))
    return kernel(x)  # warning: unchecked


@manual(WRONG, P(), ((8, 4), P("mp")))
def sum_of_a_kernel_without_a_rule(x):
    kernel = jax.ffi.ffi_call("kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))
    return lax.psum(kernel(x), "mp")  # warning: unchecked


@manual(WRONG, P(), ((8, 4), P("mp")))
def gather_of_a_kernel_without_a_rule(x):
    kernel = jax.ffi.ffi_call("kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))
    return lax.all_gather(kernel(x), "mp", tiled=True)  # warning: unchecked


SEQUENCE = (P(None, "mp"), ((2, 16, 4), P(None, "mp")))


def rotate(x, positions):
    return x * jnp.cos(positions[:, None] / 10 ** jnp.arange(4.0))


@manual(WRONG, *SEQUENCE)
def positions_without_offset(x):
    return x * jnp.cos(jnp.arange(4)[:, None] / 10 ** jnp.arange(4.0))  # warning: operand-layout


@manual(RIGHT, *SEQUENCE, around=gradient)
def positions_with_offset(x):
    return rotate(x, jnp.arange(4) + 4 * lax.axis_index("mp"))


@manual(RIGHT, P("mp"), ((8, 6, 4), P("mp")), around=gradient)
def positions_of_a_flattened_batch(x):
    return rotate(rotate(x.reshape(12, 4), jnp.tile(jnp.arange(6), 2)), jnp.arange(12) % 6)


@manual(WRONG, *SEQUENCE)
def reverse_of_a_part(x):
    return jnp.flip(x, 1)  # warning: local-statistic


@manual(RIGHT, *SEQUENCE)
def reverse_of_all(x):
    return lax.ppermute(jnp.flip(x, (1, 2)), "mp", [(i, MP - 1 - i) for i in range(MP)])


VOCABULARY = (P("dp"), ((16, 4), P("mp")), (Ids((8,), 16), P("dp")))


@manual(WRONG, *VOCABULARY)
def lookup_without_offset(table, ids):
    return lax.psum(table[ids], "mp")  # warning: operand-layout


@manual(RIGHT, *VOCABULARY)
def lookup_by_remainder(table, ids):
    is_own = ids // 4 == lax.axis_index("mp")
    return lax.psum(jnp.where(is_own[:, None], table[ids % 4], 0), "mp")


@manual(RIGHT, P("mp"), ((16, 4), P("mp")))
def shuffle_of_each_part(x):
    return x[jax.random.permutation(jax.random.key(0), 4)]


@manual(WRONG, P(None, "mp"), ((6, 16), P(None, "mp")))
def logsumexp_of_a_part(x):
    return x - jax.nn.logsumexp(x, 1, keepdims=True)  # warning: local-statistic
