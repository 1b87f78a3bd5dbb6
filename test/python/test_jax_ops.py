"""Runs programs under random shardings. SHARDOPT_JAX_SEEDS=N tries N of them for each."""

import os
import zlib

import pytest

jax = pytest.importorskip("jax")

import numpy as np
from jax_programs import PROGRAMS
from jax_support import MESH, assert_close, on

import shardopt.jax

SEEDS = int(os.environ.get("SHARDOPT_JAX_SEEDS", "1"))
pytestmark = pytest.mark.filterwarnings("ignore::shardopt.jax.ShardingWarning")


def pick_sharding(rng, shape, must_divide=True):
    spec, left = [() for _ in shape], list(shape)
    for axis in rng.permutation(MESH.axis_names).tolist():
        fits = [d for d, size in enumerate(left) if size % MESH.shape[axis] == 0 or not must_divide]
        if fits and rng.random() < 0.9:
            dim = rng.choice(fits)
            spec[dim] += (axis,)
            left[dim] //= MESH.shape[axis]
    return on(*(axes or None for axes in spec))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_one_device(name, seed):
    function, *makers = PROGRAMS[name]
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    args = [m(rng) if callable(m) else rng.uniform(-1, 1, m).astype(np.float32) for m in makers]
    want = jax.jit(function)(*args)
    options = {"in_shardings": [pick_sharding(rng, np.shape(a)) for a in args]}
    if rng.random() < 0.5:
        options["out_shardings"] = jax.tree.map(lambda a: pick_sharding(rng, a.shape), want)

    def constrain(x):
        sharding = pick_sharding(rng, x.shape, must_divide=False)
        return jax.lax.with_sharding_constraint(x, sharding) if rng.random() < 0.3 else x

    got = shardopt.jax.jit(lambda *xs: function(*map(constrain, xs)), **options)(*args)
    assert_close(got, want)


@pytest.mark.parametrize("combine, start", [("add", 3.0), ("mul", 3.0), ("max", 9.0), ("min", 0.5)])
def test_a_reduction_keeps_its_start_with_one_element_on_each_device(combine, start):
    def function(x):
        return jax.lax.reduce(x, start, getattr(jax.lax, combine), (0,))

    x = np.linspace(1, 2, 8 * 4096, dtype=np.float32).reshape(8, -1)
    got = shardopt.jax.jit(function, in_shardings=on(MESH.axis_names))(x)
    assert_close(got, jax.jit(function)(x))


@pytest.mark.parametrize("dtype", ["u1", "u4", "u8", "i1", "i8"])
def test_indices_at_the_ends_of_their_type(dtype):
    def function(table, rows):
        take = jax.lax.GatherDimensionNumbers((1,), (0,), (0,))
        put = jax.lax.ScatterDimensionNumbers((1,), (0,), (0,))
        taken = jax.lax.gather(table, rows, take, (1, 64), mode="clip")
        return taken, jax.lax.scatter_add(table, rows, taken, put, mode="drop")

    table = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    rows = np.array([[np.iinfo(dtype).max], [np.iinfo(dtype).min], [41]], dtype)
    with jax.enable_x64(True):
        got = shardopt.jax.jit(function, in_shardings=(on("mp"), on()))(table, rows)
        assert_close(got, jax.jit(function)(table, rows))
