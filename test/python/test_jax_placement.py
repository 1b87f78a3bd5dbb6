"""Where arrays live: explicit and mixed axes, device layouts, kinds of memory, unreduced sums."""

import pickle

import pytest

jax = pytest.importorskip("jax")

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.layout import Format, Layout, with_layout_constraint
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from jax_support import MESH, assert_close, on

from shardopt.jax import jit

pytestmark = pytest.mark.filterwarnings("ignore::shardopt.jax.ShardingWarning")

X = np.sin(np.arange(256, dtype=np.float32)).reshape(16, 16)
IDS = np.arange(16, dtype=np.int32) * 3 % 16
EXPLICIT = MESH.update(axis_types=(AxisType.Explicit,) * 2)
MIXED = MESH.update(axis_types=(AxisType.Explicit, AxisType.Auto))
COLUMNS = Layout((1, 0))


def assert_like_jax(function, *args, **options):
    got, want = jit(function, **options)(*args), jax.jit(function, **options)(*args)
    assert_close(got, want)
    assert jax.tree.map(jax.typeof, got) == jax.tree.map(jax.typeof, want)
    # The types of a further op come from the shardings, and not from the compiled program.
    assert_close(*(jax.tree.map(lambda x: x + x, result) for result in (got, want)))
    return got, want


def pool(x, start, combine):
    return lax.reduce_window(x, start, combine, (1, 2), (1, 2), "VALID")


def look_up(x, ids):
    return (jax.reshard(x, P()).at[ids].get(out_sharding=P("dp")) ** 2).sum()


REGIONS = {
    "argmax": lambda x, ids: x.argmax(1),
    "argmin_of_split": lambda x, ids: x.argmin(0),
    "reduce_with_a_call": lambda x, ids: lax.reduce(
        x, 0.0, jax.jit(lambda a, b: jnp.where(abs(a) > abs(b), a, b)), (1,)
    ),
    "embedding_gradient": jax.grad(look_up),
    "scatter_max": lambda x, ids: (
        jax.reshard(x, P())
        .at[jax.reshard(ids, P()) // 2]
        .max(jax.reshard(x, P()), out_sharding=P())
    ),
    "take_along_axis_gradient": jax.grad(
        lambda x, ids: jnp.take_along_axis(x, ids[:, None], 1).sum()
    ),
    "pooling": lambda x, ids: pool(x, 0.0, lax.add),
    "pooling_gradient": jax.grad(lambda x, ids: pool(x, -np.inf, lax.max).sum()),
    "sort": lambda x, ids: (jnp.sort(x, 1), jnp.argsort(x, 1)),
    "cumulative": lambda x, ids: (jnp.cumsum(x, 1), lax.cumlogsumexp(x, 1)),
    "sampling": lambda x, ids: jax.random.categorical(jax.random.key(0), x),
    "loop_and_branch": lambda x, ids: lax.fori_loop(
        0, 3, lambda i, x: lax.cond(x.argmax(1).sum() > i, jnp.sin, jnp.cos, x), x
    ),
}


@pytest.mark.parametrize("mesh", [EXPLICIT, MIXED], ids=["explicit", "mixed"])
@pytest.mark.parametrize("name", REGIONS)
def test_ops_with_regions(name, mesh):
    with jax.set_mesh(mesh):
        assert_like_jax(REGIONS[name], *jax.device_put((X, IDS), P("dp")))


@pytest.mark.parametrize("columns", [4, 16])
def test_an_open_dimension_takes_an_automatic_axis(columns):
    with jax.set_mesh(MIXED):
        args = jax.device_put(X, P("dp")), jax.device_put(X[:, :columns], P(None, "mp"))
        got, _ = assert_like_jax(jnp.matmul, *args)
    assert got.sharding.spec == P("dp", "mp")


def test_an_open_dimension_takes_no_explicit_axis():
    with jax.set_mesh(MIXED):
        x = jax.device_put(X, P("dp", "mp"))
        got, _ = assert_like_jax(lambda x: (jax.reshard(x, P()) * 2, x.T), x)
    assert "dp" not in got[0].sharding.spec


def test_unreduced_arrays():
    def product(x):
        return jnp.einsum("ab,ac->bc", x, x, out_sharding=P(unreduced={"dp"}))

    def by_hand(x):
        return lax.pcast(x.T @ x, "dp", to="unreduced")

    makers = product, jax.shard_map(by_hand, out_specs=P(unreduced={"dp"}))
    takers = (
        lambda x: jax.reshard(x, P()),
        jax.shard_map(lambda x: lax.psum(x, "dp"), out_specs=P()),
    )
    with jax.set_mesh(EXPLICIT):
        for make, take in zip(makers, takers, strict=True):
            shares = jit(make)(jax.device_put(X, P("dp")))
            assert shares.sharding.spec.unreduced == {"dp"}
            assert_close((jit(take)(shares), jax.jit(take)(shares)), (X.T @ X,) * 2)


@pytest.mark.parametrize("first", [0, 1])
def test_one_function_takes_arrays_in_two_layouts(first):
    double, places = jit(lambda x: x * 2), [on("dp"), Format(COLUMNS, on("dp"))]
    for place in places[first:] + places:
        assert_close(double(jax.device_put(X, place)), 2 * X)


def test_layouts_of_arguments_and_results():
    place = Format(COLUMNS, on("dp", "mp"))
    got, want = assert_like_jax(jnp.sin, X, in_shardings=place, out_shardings=place)
    assert got.format == want.format


def test_a_layout_constraint():
    x = jax.device_put(X, on("dp", "mp"))
    assert_like_jax(lambda x: with_layout_constraint(x * 2, COLUMNS), x)


def test_a_compiled_function_refuses_another_layout():
    compiled = jit(jnp.sin).lower(jax.device_put(X, on("dp"))).compile()
    with pytest.raises(ValueError, match="layout"):
        compiled(jax.device_put(X, Format(COLUMNS, on("dp"))))


def test_kinds_of_memory():
    host = on("dp").with_memory_kind("pinned_host")

    def offload(x):
        return jax.device_put(jax.device_put(x, jax.memory.Space.Device) * 2, host)

    got, want = (each(offload)(jax.device_put(X, host)) for each in (jit, jax.jit))
    assert_close(got, 2 * X)
    assert got.sharding.memory_kind == want.sharding.memory_kind


def test_a_result_is_an_array_like_any_other():
    double = jit(lambda x: x * 2)
    backwards = MESH.update(devices=MESH.devices[::-1, ::-1])
    # The second call takes another path through JAX.
    for _ in range(2):
        got = double(jax.device_put(X, on("dp", "mp")))
        for place in on("mp"), on("dp", "mp", mesh=backwards), jax.devices()[3]:
            assert_close(jax.device_put(got, place), 2 * X)
        assert_close(
            (pickle.loads(pickle.dumps(got)), double(got), got[3]), (2 * X, 4 * X, 2 * X[3])
        )


def test_mutable_arrays():
    @jit
    def accumulate(total, x):
        total[...] += x

    for spec in ("dp",), (None, "mp"):
        total = jax.new_ref(jax.device_put(X, on(*spec)))
        accumulate(total, X)
        assert_close(total[...], 2 * X)


def test_devices_agree_on_numbers_drawn_without_a_key():
    got = jit(lambda: lax.rng_uniform(0.0, 1.0, (16,)), out_shardings=on())()
    assert len(set(np.asarray(got).tolist())) > 1
    for copy in got.addressable_shards:
        np.testing.assert_array_equal(copy.data, got)
