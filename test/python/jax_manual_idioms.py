"""Right uses of shard_map that look wrong."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P
from jax_manual_support import MP, RIGHT, gradient, manual

import shardopt.jax

RING = [(i, (i + 1) % MP) for i in range(MP)]


@manual(RIGHT, P(None, "mp"), ((8, 16), P("mp")), ((16, 12), P(None, "mp")))
def collective_matmul(x, w):
    out = jnp.zeros((8, 3))
    for step in range(MP):
        out = lax.dynamic_update_slice(out, x @ w, ((lax.axis_index("mp") - step) % MP * 2, 0))
        x = lax.ppermute(x, "mp", RING)
    return out


@manual(RIGHT, P("mp"), *[((16, 8), P("mp"))] * 3, around=gradient)
def ring_attention(q, k, v):
    def step(carry, _):
        top, total, out, k, v = carry
        scores = q @ k.T
        new = jnp.maximum(top, scores.max(1, keepdims=True))
        weights, keep = jnp.exp(scores - new), jnp.exp(top - new)
        sums = (keep * total + weights.sum(1, keepdims=True), keep * out + weights @ v)
        return (new, *sums, *lax.ppermute((k, v), "mp", RING)), None

    start = (jnp.full((4, 1), -1e9), jnp.zeros((4, 1)), jnp.zeros_like(q), k, v)
    _, total, out, _, _ = lax.scan(step, start, length=MP)[0]
    return out / total


@manual(RIGHT, P(), ((2, 8), P()), *[((16, 8), P("mp"))] * 2)
def flash_decoding(q, k, v):
    scores = q @ k.T
    own = scores.max(1, keepdims=True)
    weights, scale = jnp.exp(scores - own), jnp.exp(own - lax.pmax(own, "mp"))
    total = lax.psum(scale * weights.sum(1, keepdims=True), "mp")
    return lax.psum(scale * (weights @ v), "mp") / total


@manual(RIGHT, P(), ((2, 8), P()), *[((16, 8), P("mp"))] * 2)
def attention_joined_by_logsumexp(q, k, v):
    own = jax.nn.logsumexp(q @ k.T, 1, keepdims=True)
    weight = jnp.exp(own - lax.pmax(own, "mp"))
    return lax.psum(weight * (jax.nn.softmax(q @ k.T) @ v), "mp") / lax.psum(weight, "mp")


@manual(RIGHT, P(), ((6, 16), P(None, "mp")))
def logsumexp_with_a_guard(x):
    top = x.max(1, keepdims=True)
    top = jnp.where(top == -jnp.inf, 0, top)
    total = jnp.exp(x - top).sum(1, keepdims=True) * jnp.exp(top - lax.pmax(top, "mp"))
    return jnp.log(lax.psum(total, "mp")) + lax.pmax(top, "mp")


@manual(RIGHT, P(None, "mp"), ((2, 8), P(None, "mp")), ((12, 2), P("mp")))
def convolution_of_one_group_without_a_window(x, w):
    return lax.conv_general_dilated(x, w, (), "VALID")


@manual(RIGHT, P("mp"), *[((16, 4, 8), P("mp"))] * 3, around=gradient)
def attention_by_exchange(q, k, v):
    q, k, v = (lax.all_to_all(x, "mp", 1, 0, tiled=True) for x in (q, k, v))
    out = jnp.einsum("hst,thd->shd", jax.nn.softmax(jnp.einsum("shd,thd->hst", q, k)), v)
    return lax.all_to_all(out, "mp", 0, 1, tiled=True)


@manual(RIGHT, P("mp"), ((16, 8), P("mp")), ((8, 8), P()), ((8, 8, 8), P("mp")), around=gradient)
def experts(x, router, w):
    choice = jax.nn.one_hot((x @ router).argmax(1), 8)
    slots = jax.nn.one_hot((choice.cumsum(0) * choice - 1).astype(int), 4)
    sent = lax.all_to_all(jnp.einsum("tec,td->ecd", slots, x), "mp", 0, 1, tiled=True)
    done = lax.all_to_all(jnp.tanh(jnp.einsum("ecd,edf->ecf", sent, w)), "mp", 1, 0, tiled=True)
    return jnp.einsum("tec,ecd->td", slots, done)


@manual(RIGHT, P(), ((4, 8, 8), P("mp")), ((6, 2, 8), P()))
def pipeline(w, batches):
    stage, h, out = lax.axis_index("mp"), jnp.zeros((2, 8)), jnp.zeros_like(batches)
    for tick in range(6 + MP - 1):
        h = jnp.tanh(jnp.where(stage == 0, batches[tick % 6], h) @ w[0])
        out = out.at[(tick - MP + 1) % 6].set(jnp.where(stage == MP - 1, h, 0))
        h = lax.ppermute(h, "mp", RING)
    return lax.psum(out, "mp")


@manual(RIGHT, P("dp"), ((6, 16), P("dp", "mp")))
def best_of_each_slice(x):
    return lax.top_k(lax.all_gather(lax.top_k(x, 2)[0], "mp", axis=1, tiled=True), 2)[0]


@manual(RIGHT, P("mp"), ((8, 4), P("mp")))
def sums_in_pairs_allowed(x):
    with shardopt.jax.allow():
        return x / lax.psum((x * x).sum(0), "mp", axis_index_groups=[[0, 1], [2, 3]])


@manual(RIGHT, P(), ((8, 4), P("dp")), ((4, 4), P()), around=gradient, check_vma=True)
def loss_with_weight_decay(x, w):
    return lax.pmean(((x @ w) ** 2).mean() + 0.01 * (w**2).sum(), "dp")


@manual(RIGHT, P(), ((8, 16), P(None, "mp")), ((16, 8), P("mp")))
def scaled_scores(q, k):
    return lax.psum(q @ k, "mp") / 8


@manual(RIGHT, P(), ((16, 4), P(("mp", "dp"))))
def gather_over_axes_in_reverse(x):
    return lax.all_gather(x, ("mp", "dp"), tiled=True)


@manual(RIGHT, P("mp"), ((8, 4), P("mp")))
def figure_of_each_device(x):
    return jnp.linalg.norm(x)[None]


@manual(RIGHT, P(), ((4, 6), P("mp")))
def sum_of_blocks(x):
    return lax.psum(x, "mp")


@manual(RIGHT, P(), ((8, 6), P(("dp", "mp"))))
def accuracy(x):
    return lax.psum((x > 0).sum(), ("dp", "mp")) / lax.psum(x.size, ("dp", "mp"))


@manual(RIGHT, P(), ((16, 8), P(None, "mp")))
def norm_of_norms(x):
    return jnp.sqrt(lax.psum(jnp.linalg.norm(x) ** 2, "mp"))


@manual(RIGHT, P("mp"), ((16,), P("mp")))
def running_sum(x):
    totals = lax.all_gather(x.sum(), "mp")
    return jnp.cumsum(x) + jnp.where(jnp.arange(MP) < lax.axis_index("mp"), totals, 0).sum()


@manual(RIGHT, P(), ((6, 16), P(None, "mp")))
def argmax_of_all(x):
    best, index = x.max(1), x.argmax(1) + 4 * lax.axis_index("mp")
    return lax.pmin(jnp.where(best == lax.pmax(best, "mp"), index, 16), "mp")


@manual(RIGHT, P("mp"), ((16,), P("mp")))
def halo(x):
    before = lax.ppermute(x[-1:], "mp", RING[:-1])
    return jnp.convolve(jnp.concatenate([before, x]), jnp.ones(2), "valid")


@manual(RIGHT, P(), ((8, 4), P("mp")))
def complex_sum(x):
    return lax.psum((x * 1j).sum(0), "mp")


@manual(RIGHT, P("dp"), ((8, 16), P("dp")), ((16, 4), P()), axis_names={"dp"}, check_vma=True)
def nested(x, w):
    inner = jax.shard_map(in_specs=(P(None, "mp"), P("mp")), out_specs=P(), axis_names={"mp"})
    return inner(lambda x, w: lax.psum(x @ w, "mp"))(x, w)
