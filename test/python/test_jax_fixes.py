"""Each fix that the check of collectives offers is applied, and gives the unsplit program's values.

The fixes of ops that JAX does not emit are in test/collectives/fixes.mlir.
"""

from dataclasses import dataclass

import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec as P
from jax_support import MESH, assert_close

import shardopt.jax

BOTH = ("dp", "mp")
OR_MEAN = "; average it instead if it comes from each device's own mean"
PCAST = 'pass jax.lax.pcast(w, "mp", to="varying")'


@dataclass
class Case:
    """`mended` has a body for each way that `fix` offers, with another `out` if it changes that."""

    arguments: tuple
    out: P
    unsplit: object
    faulty: object
    fix: str
    mended: list
    check_vma: bool = False


def psum(x, axes="mp"):
    return lax.psum(x, axes)


def pmean(x, axes="mp"):
    return lax.pmean(x, axes)


def gather(x, dim=0, axes="mp"):
    return lax.all_gather(x, axes, axis=dim, tiled=True)


def own(x, dim=0):
    size = x.shape[dim] // lax.axis_size("mp")
    return lax.dynamic_slice_in_dim(x, lax.axis_index("mp") * size, size, dim)


def on_first(x):
    return jnp.where(lax.axis_index("mp") == 0, x, 0)


def gradient(w, x, reduce):
    return jax.grad(lambda w: reduce(jnp.tanh(x @ w)))(w)


def gradient_of_rows(w, x):
    return jax.vmap(lambda row: jax.grad(lambda w: jnp.sin(w @ row))(w))(x)


def mask(x, *indices):
    key = jax.random.key(0)
    for index in indices:
        key = jax.random.fold_in(key, index)
    return jax.random.bernoulli(key, 0.5, x.shape)


def mask_blocks(x):
    return jnp.concatenate([mask(block, i) for i, block in enumerate(jnp.split(x, 4))])


def shrink(x, measure, total=lambda x: x):
    return lax.while_loop(lambda x: measure(x) > 0.1, lambda x: x / (2 + total((x * x).sum())), x)


def shift_if(x, condition, total):
    return lax.cond(condition, lambda x: x + total(), lambda x: x, x)


def to_integers(x):
    return (x * 9).astype(int)


def take_or_zero(table, rows):
    return jnp.where(((rows >= 0) & (rows < len(table)))[:, None], table[rows], 0)


def to_ids(x):
    return (jnp.abs(x) * 8).astype(int)


PRODUCT = (((8, 16), P(None, "mp")), ((16, 12), P("mp")), ((12,), P()))
BATCH = (((16, 4), P()), ((8, 16), P("mp")))
SAMPLES = (((16,), P()), ((8, 16), P("mp")))
ROWS, COLUMNS, WHOLE = (((8, 12), P("mp")),), (((8, 12), P(None, "mp")),), (((8, 12), P()),)

CASES = {
    "bias in a sum": Case(
        PRODUCT,
        P(),
        lambda x, w, b: x @ w + b,
        lambda x, w, b: psum(x @ w + b),
        "add it after the all-reduce, or on one device along mp only, or divide it by 4",
        [
            lambda x, w, b: psum(x @ w) + b,
            lambda x, w, b: psum(x @ w + on_first(b)),
            lambda x, w, b: psum(x @ w + b / 4),
        ],
    ),
    "integer in a sum": Case(
        COLUMNS,
        P(),
        lambda x: to_integers(x).sum(1) + 3,
        lambda x: psum(to_integers(x).sum(1) + 3),
        "add it after the all-reduce, or on one device along mp only",
        [
            lambda x: psum(to_integers(x).sum(1)) + 3,
            lambda x: psum(to_integers(x).sum(1) + on_first(3)),
        ],
    ),
    "gradient of a sum": Case(
        BATCH,
        P(),
        lambda w, x: w - gradient(w, x, jnp.sum),
        lambda w, x: w - gradient(w, x, jnp.sum),
        "all-reduce the gradient over mp before the update" + OR_MEAN,
        [lambda w, x: w - psum(gradient(w, x, jnp.sum))],
    ),
    "gradient of a mean": Case(
        BATCH,
        P(),
        lambda w, x: w - gradient(w, x, jnp.mean),
        lambda w, x: w - gradient(w, x, jnp.mean),
        "all-reduce the gradient over mp before the update" + OR_MEAN,
        [lambda w, x: w - pmean(gradient(w, x, jnp.mean))],
    ),
    "activation of shares": Case(
        PRODUCT,
        P(),
        lambda x, w, b: jax.nn.gelu(x @ w),
        lambda x, w, b: psum(jax.nn.gelu(x @ w)),
        "all-reduce it over mp first; then remove the later all_reduce",
        [lambda x, w, b: jax.nn.gelu(psum(x @ w))],
    ),
    "activation before a scatter": Case(
        PRODUCT,
        P("mp"),
        lambda x, w, b: jnp.tanh(x @ w),
        lambda x, w, b: lax.psum_scatter(jnp.tanh(x @ w), "mp", tiled=True),
        "all-reduce it over mp first; then remove the later reduce_scatter, and take each "
        "device's slice along mp",
        [lambda x, w, b: own(jnp.tanh(psum(x @ w)))],
    ),
    "shift by a local maximum": Case(
        COLUMNS,
        P(),
        lambda x: jnp.exp(x - x.max(1, keepdims=True)).sum(1),
        lambda x: psum(jnp.exp(x - x.max(1, keepdims=True)).sum(1)),
        "all-reduce it over mp first, with max",
        [lambda x: psum(jnp.exp(x - lax.pmax(x.max(1, keepdims=True), "mp")).sum(1))],
    ),
    "norm by a local mean": Case(
        COLUMNS,
        P(None, "mp"),
        lambda x: x * lax.rsqrt((x * x).mean(1, keepdims=True)),
        lambda x: x * lax.rsqrt((x * x).mean(1, keepdims=True)),
        "average it over mp first",
        [lambda x: x * lax.rsqrt(pmean((x * x).mean(1, keepdims=True)))],
    ),
    "norm with an epsilon": Case(
        COLUMNS,
        P(None, "mp"),
        lambda x: x * lax.rsqrt((x * x).mean(1, keepdims=True) + 0.1),
        lambda x: x * lax.rsqrt((x * x).mean(1, keepdims=True) + 0.1),
        "average the shares over mp before the add",
        [lambda x: x * lax.rsqrt(pmean((x * x).mean(1, keepdims=True)) + 0.1)],
    ),
    "ratio of shares": Case(
        COLUMNS,
        P(),
        lambda x: x.sum(1) / jnp.exp(x).sum(1),
        lambda x: pmean(x.sum(1) / jnp.exp(x).sum(1)),
        "all-reduce each operand over mp first; then remove the later all_reduce",
        [lambda x: psum(x.sum(1)) / psum(jnp.exp(x).sum(1))],
    ),
    "sum of means": Case(
        COLUMNS,
        P(),
        lambda x: x.mean(1),
        lambda x: psum(x.mean(1)),
        "divide by 12, the count on all devices",
        [lambda x: psum(x.sum(1) / 12)],
    ),
    "mean of a product": Case(
        PRODUCT,
        P(),
        lambda x, w, b: x @ w,
        lambda x, w, b: pmean(x @ w),
        "take their sum, without the division",
        [lambda x, w, b: psum(x @ w)],
    ),
    "local sort": Case(
        COLUMNS,
        P(None, "mp"),
        jnp.sort,
        jnp.sort,
        "all-gather the operand over mp first, and slice a result that is to stay split",
        [lambda x: own(jnp.sort(gather(x, 1)), 1)],
    ),
    "one mask for all parts": Case(
        ROWS,
        P("mp"),
        lambda x: x * mask_blocks(x),
        lambda x: x * mask(x),
        "fold the device's index along mp into the key",
        [lambda x: x * mask(x, lax.axis_index("mp"))],
    ),
    "a mask for each copy": Case(
        WHOLE,
        P(),
        lambda x: x * mask(x),
        lambda x: x * mask(x, lax.axis_index("mp")),
        "use one key along mp",
        [lambda x: x * mask(x)],
    ),
    "equal random results": Case(
        ROWS,
        P("mp"),
        mask_blocks,
        mask,
        "fold the device's index along mp into the key",
        [lambda x: mask(x, lax.axis_index("mp"))],
    ),
    "different random results": Case(
        WHOLE, P(), mask, lambda x: mask(x, lax.axis_index("mp")), "use one key along mp", [mask]
    ),
    "operands split differently": Case(
        (((8, 8), P("mp")), ((8, 8), P(None, "mp"))),
        P("mp"),
        lambda x, y: x * y.T + x.T.T,
        lambda x, y: x * y.reshape(2, 8) + x,
        "gather or slice an operand over mp, so that both are split alike",
        [lambda x, y: x * own(gather(y, 1).T) + x],
    ),
    "sum of copies": Case(
        WHOLE,
        P(),
        lambda x: x.T @ x,
        lambda x: psum(x.T @ x),
        "remove it, or split the work over mp, which all 4 devices now repeat",
        [lambda x: x.T @ x, lambda x: psum(own(x).T @ own(x))],
    ),
    "sum over one axis too many": Case(
        PRODUCT,
        P(),
        lambda x, w, b: x @ w,
        lambda x, w, b: psum(x @ w, BOTH),
        "leave dp out of its axes, or split the work over dp, which all 2 devices now repeat",
        [lambda x, w, b: psum(x @ w)],
    ),
    "scatter of copies": Case(
        WHOLE,
        P("mp"),
        jnp.sin,
        lambda x: lax.psum_scatter(jnp.sin(x), "mp", tiled=True),
        "remove it, and take each device's slice along mp, or split the work over mp, which all 4 "
        "devices now repeat",
        [lambda x: own(jnp.sin(x))],
    ),
    "sum of slices": Case(
        ROWS,
        P(),
        jnp.sin,
        lambda x: psum(jnp.sin(x)),
        "use an all-gather to join the slices, or reduce that dimension first",
        [lambda x: gather(jnp.sin(x))],
    ),
    "sum of unreduced slices": Case(
        ROWS,
        P(),
        lambda x: x.sum(0),
        psum,
        "use an all-gather to join the slices, or reduce that dimension first",
        [lambda x: psum(x.sum(0))],
    ),
    "gradients of samples": Case(
        SAMPLES,
        P("mp"),
        gradient_of_rows,
        gradient_of_rows,
        "jax.grad put in the psum because its variable w is the same on all devices; for each "
        "device's own gradient, " + PCAST,
        [lambda w, x: gradient_of_rows(lax.pcast(w, "mp", to="varying"), x)],
        check_vma=True,
    ),
    "maximum of shares": Case(
        PRODUCT,
        P(),
        lambda x, w, b: x @ w,
        lambda x, w, b: lax.pmax(x @ w, "mp"),
        "reduce it with sum",
        [lambda x, w, b: psum(x @ w)],
    ),
    "maximum of means": Case(
        COLUMNS,
        P(),
        lambda x: x.mean(1),
        lambda x: lax.pmax(x.mean(1), "mp"),
        "take the mean instead",
        [lambda x: pmean(x.mean(1))],
    ),
    "gather of copies": Case(
        WHOLE,
        P(),
        jnp.sin,
        lambda x: gather(jnp.sin(x)),
        "remove it, or name the axis that splits the value",
        [jnp.sin],
    ),
    "gather over another axis": Case(
        ROWS,
        P("mp"),
        jnp.sin,
        lambda x: gather(jnp.sin(x), axes="dp"),
        "remove it, or name the axis that splits the value",
        [jnp.sin, (lambda x: gather(jnp.sin(x)), P())],
    ),
    "gather of shares": Case(
        PRODUCT,
        P(),
        lambda x, w, b: x @ w,
        lambda x, w, b: gather(x @ w),
        "all-reduce the value over mp first; then remove the all_gather",
        [lambda x, w, b: psum(x @ w)],
    ),
    "gather in the wrong order": Case(
        (((16, 4), P(BOTH)),),
        P(),
        lambda x: x,
        lambda x: gather(x, axes=BOTH[::-1]),
        "name the dimension that is split, and its axes from major to minor",
        [lambda x: gather(x, axes=BOTH)],
    ),
    "pending result": Case(
        PRODUCT,
        P(),
        lambda x, w, b: x @ w,
        lambda x, w, b: x @ w,
        "all-reduce it over mp",
        [lambda x, w, b: psum(x @ w)],
    ),
    "pending result with a bias": Case(
        PRODUCT,
        P(),
        lambda x, w, b: x @ w + b,
        lambda x, w, b: x @ w + b,
        "all-reduce the shares over mp before the add",
        [lambda x, w, b: psum(x @ w) + b],
    ),
    "pending mean": Case(
        COLUMNS,
        P(),
        lambda x: x.mean(1),
        lambda x: x.mean(1),
        "average it over mp",
        [lambda x: pmean(x.mean(1))],
    ),
    "pending scaled mean": Case(
        COLUMNS,
        P(),
        lambda x: 2 * x.mean(1),
        lambda x: 2 * x.mean(1),
        "all-reduce it over mp" + OR_MEAN,
        [lambda x: pmean(2 * x.mean(1))],
    ),
    "pending result declared split": Case(
        PRODUCT,
        P(None, "mp"),
        lambda x, w, b: x @ w,
        lambda x, w, b: x @ w,
        "all-reduce it over mp; then leave mp out of its layout",
        [(lambda x, w, b: psum(x @ w), P())],
    ),
    "split result": Case(
        ROWS,
        P(),
        jnp.sin,
        jnp.sin,
        "declare the layout that it has, or reshard it over mp",
        [(jnp.sin, P("mp")), lambda x: gather(jnp.sin(x))],
    ),
    "lookup in a part": Case(
        (*ROWS, ((6,), P())),
        P(),
        lambda table, ids: table[to_ids(ids)],
        lambda table, ids: psum(table[to_ids(ids)]),
        "all-gather the table over mp first; then remove the later all_reduce. Or subtract the "
        "device's first row from the indices, zero what it does not hold, and sum over mp",
        [
            lambda table, ids: gather(table)[to_ids(ids)],
            lambda table, ids: psum(take_or_zero(table, to_ids(ids) - 2 * lax.axis_index("mp"))),
        ],
    ),
    "reverse of a part": Case(
        ROWS,
        P("mp"),
        lambda x: x[::-1],
        lambda x: x[::-1],
        "all-gather the operand over mp first, and slice a result that is to stay split",
        [lambda x: own(gather(x)[::-1])],
    ),
    "positions of a part": Case(
        COLUMNS,
        P(None, "mp"),
        lambda x: x * jnp.arange(12),
        lambda x: x * jnp.arange(3),
        "gather or slice an operand over mp, so that both are split alike",
        [lambda x: x * own(jnp.arange(12)), lambda x: own(gather(x, 1) * jnp.arange(12), 1)],
    ),
    "whole result": Case(
        WHOLE, P("mp"), jnp.sin, jnp.sin, "leave mp out of its layout", [(jnp.sin, P())]
    ),
    "varying result": Case(
        WHOLE,
        P(),
        jnp.sin,
        lambda x: jnp.sin(own(x)),
        "reduce or gather what differs over mp, or declare it split",
        [lambda x: gather(jnp.sin(own(x))), (lambda x: jnp.sin(own(x)), P("mp"))],
    ),
    "collective in a loop of each device": Case(
        ROWS,
        P("mp"),
        lambda x: shrink(x, jnp.max),
        lambda x: shrink(x, lambda x: x[0, 0], psum),
        "all-reduce the condition first, or move the collective out of the loop",
        [lambda x: shrink(x, lambda x: lax.pmax(x.max(), "mp"), psum)],
    ),
    "collective on one device": Case(
        ROWS,
        P("mp"),
        lambda x: x.at[:2].add(x.sum(0)),
        lambda x: shift_if(x, lax.axis_index("mp") == 0, lambda: psum(x.sum(0))),
        "issue the same collectives in the same order on all devices of a group",
        [lambda x: shift_if(x, lax.axis_index("mp") == 0, psum(x.sum(0)).copy)],
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("error::shardopt.jax.ShardingWarning")
def test_fix(name):
    case, rng = CASES[name], np.random.default_rng(0)
    args = [rng.uniform(-1, 1, shape).astype(np.float32) for shape, _ in case.arguments]

    def split(body, out=case.out):
        specs = tuple(spec for _, spec in case.arguments)
        return jax.shard_map(
            body, mesh=MESH, in_specs=specs, out_specs=out, check_vma=case.check_vma
        )

    result = shardopt.jax.check(split(case.faulty), *args)
    assert result.diagnostics[0].fix == case.fix, result
    want = jax.jit(case.unsplit)(*args)
    for way in case.mended:
        mended = split(*way) if isinstance(way, tuple) else split(way)
        assert_close(shardopt.jax.jit(mended)(*args), want)
