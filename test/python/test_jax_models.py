"""Whole training steps. Those in Flax run where it is installed, as after `make test-jax`."""

import dataclasses
import os

import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp
import numpy as np
from jax_support import assert_close, on

import shardopt.jax

pytestmark = pytest.mark.filterwarnings("ignore::shardopt.jax.ShardingWarning")
is_thorough = "SHARDOPT_JAX_SEEDS" in os.environ


@pytest.fixture
def bench(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "bench/jax")
    return [__import__(name) for name in ("workloads", "stablehlo_score", "xla_peer")]


def test_workloads_match_one_device(bench):
    workloads = bench[0]
    size = workloads.SIZES["tiny"]
    for name in workloads.WORKLOADS if is_thorough else ["moe_train"]:
        split = workloads.WORKLOADS[name](size)
        single = workloads.WORKLOADS[name](dataclasses.replace(size, dp=1, mp=1))
        got = split.jit(shardopt.jax.jit)(*workloads.sample_arguments(split, size))
        assert_close(got, single.jit()(*workloads.sample_arguments(single, size)))


@pytest.mark.parametrize(
    "name", ["gpt_train_fsdp_mp_unpinned", "gpt_train_sp", "gpt_train_scan", "moe_fwd", "moe_train"]
)
def test_sends_the_textbook_volume_without_hints(bench, name):
    workloads, score, peer = bench
    size = dataclasses.replace(workloads.SIZES["full"], layers=2, batch=4, dp=2, mp=4)
    workload = workloads.WORKLOADS[name](size)
    sent = score.score(workload.lower(shardopt.jax.jit).as_text())["bytes"]
    assert sent <= 1.01 * peer.textbook(name, size, workload)["bytes"]


def make_linen_models(nn):
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            attend = nn.MultiHeadDotProductAttention(4, dropout_rate=0.1, deterministic=False)
            x += attend(nn.LayerNorm()(x), mask=nn.make_causal_mask(x[..., 0]))
            return x + nn.Dense(32)(nn.gelu(nn.Dense(64)(nn.RMSNorm()(x)))), None

    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            embed = nn.Embed(64, 32)
            rngs = {"params": True, "dropout": True}
            stack = nn.scan(nn.remat(Block), variable_axes={"params": 0}, split_rngs=rngs, length=2)
            return embed.attend(stack()(embed(tokens), None)[0])[:, -1]

    class ResNet(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Conv(8, (3, 3))(jnp.sin(tokens[:, :, None, None] * tokens[:, None, :, None]))
            y = nn.relu(nn.BatchNorm(False)(nn.Conv(8, (3, 3), feature_group_count=4)(x)))
            x = nn.max_pool(x + nn.GroupNorm(2)(y), (3, 3), (2, 2), "SAME")
            x = nn.avg_pool(nn.ConvTranspose(16, (2, 2), (2, 2))(x), (2, 2), (2, 2))
            return nn.Dense(64)(nn.Dropout(0.2, deterministic=False)(x.reshape(len(x), -1)))

    class Recurrent(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            both = nn.Bidirectional(nn.RNN(nn.OptimizedLSTMCell(16)), nn.RNN(nn.GRUCell(16)))
            return nn.Dense(64)(both(nn.Embed(64, 16)(tokens)).mean(1))

    return {"transformer": Transformer(), "resnet": ResNet(), "recurrent": Recurrent()}


def split_weight(weight):
    """Splits the last two dimensions that divide, whatever they mean."""
    spec, axes = [None] * weight.ndim, {"mp": 4, "dp": 2}
    for dim in reversed(range(weight.ndim)):
        if axis := next(
            (name for name, size in axes.items() if weight.shape[dim] % size == 0), None
        ):
            spec[dim] = axis
            del axes[axis]
    return on(*spec)


def assert_step_matches(step, state):
    tokens = np.random.default_rng(0).integers(0, 64, (8, 8), np.int32)
    layouts = jax.tree.map(split_weight, state)
    ours = shardopt.jax.jit(step, in_shardings=(layouts, on("dp")), out_shardings=(layouts, None))
    got, want = ours(state, tokens), jax.jit(step)(state, tokens)
    # A bias before a normalisation has a gradient that is all rounding, so compare them as one.
    assert_close(*(np.concatenate([*map(np.ravel, jax.tree.leaves(r[0]))]) for r in (got, want)))
    assert_close(got[1], want[1])


@pytest.mark.parametrize("name", ["transformer", "resnet", "recurrent"])
def test_flax_linen(name):
    optax = pytest.importorskip("optax")
    model = make_linen_models(pytest.importorskip("flax.linen"))[name]
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.5, momentum=0.9))

    def step(state, tokens):
        variables, moments = state

        def loss(params):
            rngs = {"dropout": jax.random.key(1)}
            logits, stats = model.apply(
                variables | params, tokens, rngs=rngs, mutable="batch_stats"
            )
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 0])
            return losses.mean(), (stats, logits.argmax(-1))

        params = {"params": variables["params"]}
        (value, (stats, guesses)), grads = jax.value_and_grad(loss, has_aux=True)(params)
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(params, updates) | stats, moments), (value, guesses)

    variables = jax.jit(model.init)(jax.random.key(0), np.zeros((8, 8), np.int32))
    assert_step_matches(step, (variables, optimizer.init({"params": variables["params"]})))


def test_flax_nnx():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    rngs = nnx.Rngs(0)
    attention = nnx.MultiHeadAttention(4, 32, decode=False, rngs=rngs)
    layers = nnx.Embed(64, 32, rngs=rngs), attention, nnx.LayerNorm(32, rngs=rngs)
    graph, state = nnx.split(nnx.Sequential(*layers, nnx.Linear(32, 8, rngs=rngs)))

    def step(state, tokens):
        value, grads = jax.value_and_grad(lambda s: jnp.var(nnx.merge(graph, s)(tokens)))(state)
        return jax.tree.map(jnp.subtract, state, grads), value

    assert_step_matches(step, state)
