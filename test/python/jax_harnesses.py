"""Runs JAX's own test harnesses of its primitives through shardopt.jax.jit, under random shardings.

Each runs on meshes of automatic, explicit and mixed axes, and is compared with one device. A case
counts against shard-opt only if jax.jit is right with the same shardings.
"""

import argparse
import collections
import math
import sys
import warnings
import zlib

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import shardopt.jax

KINDS = {
    "automatic": (AxisType.Auto, AxisType.Auto),
    "explicit": (AxisType.Explicit, AxisType.Explicit),
    "mixed": (AxisType.Explicit, AxisType.Auto),
}
DEVICES = 15
# Explicit axes have no rule for many splits, so several are tried.
ATTEMPTS = 6


def pick_mesh(rng, args, kind):
    sizes = [n for n in (2, 3, 5) for arg in args for size in np.shape(arg) if size % n == 0]
    shape = [rng.choice(sizes or [2]) for _ in "ab"]
    shape[1] = shape[1] if math.prod(shape) <= DEVICES else 2
    devices = np.array(jax.devices()[: math.prod(shape)]).reshape(shape)
    return Mesh(devices, ("a", "b"), axis_types=KINDS[kind])


def pick_spec(rng, mesh, shape, chance):
    spec, left = [() for _ in shape], list(shape)
    for axis in rng.permutation(mesh.axis_names).tolist():
        fits = [dim for dim, size in enumerate(left) if size and size % mesh.shape[axis] == 0]
        if fits and rng.random() < chance:
            dim = rng.choice(fits)
            spec[dim] += (axis,)
            left[dim] //= mesh.shape[axis]
    return PartitionSpec(*(axes or None for axes in spec))


def place(rng, mesh, args, chance):
    """Arguments of one shape mostly get one sharding, as explicit axes demand."""
    specs, placed = {}, []
    for arg in args:
        shape = np.shape(arg)
        if shape not in specs or rng.random() < 0.3:
            specs[shape] = pick_spec(rng, mesh, shape, chance)
        placed.append(jax.device_put(arg, NamedSharding(mesh, specs[shape])))
    return placed


def to_plain(tree):
    def unwrap(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(leaf) if is_key else leaf

    return [unwrap(leaf) for leaf in jax.tree.leaves(tree)]


def is_close(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if not jax.dtypes.issubdtype(want.dtype, np.inexact):
        return np.array_equal(got, want)
    tolerance = max(1e-4, 8 * float(jax.dtypes.finfo(want.dtype).eps))
    got, want = (x.astype(np.result_type(x.dtype.kind == "c" and 1j, 1.0)) for x in (got, want))
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)


def matches(result, want):
    """Every device's part is compared, so that copies which differ are seen."""
    return all(
        got.shape == whole.shape and is_close(np.asarray(part.data), whole[part.index])
        for got, whole in zip(to_plain(result), want, strict=True)
        for part in got.addressable_shards
    )


def find_fault(jit, function, args, options, want):
    try:
        result = jit(function, **options)(*args)
        if want is None:
            want = [np.asarray(leaf) for leaf in to_plain(result)]
        return None if matches(result, want) else "wrong value"
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def judge(rng, function, args, kind, want):
    mesh = pick_mesh(rng, args, kind)
    with jax.set_mesh(mesh):
        for attempt in range(ATTEMPTS):
            placed, options = place(rng, mesh, args, 0.95 - attempt / ATTEMPTS), {}
            try:
                results = jax.jit(function).lower(*placed).out_info
                if rng.random() < 0.3:
                    options["out_shardings"] = jax.tree.map(
                        lambda one: NamedSharding(mesh, pick_spec(rng, mesh, one.shape, 0.9)),
                        results,
                    )
                    jax.jit(function, **options).lower(*placed)
            except Exception:
                continue
            fault = find_fault(shardopt.jax.jit, function, placed, options, want)
            if not fault:
                shardings = [arg.sharding for arg in placed] + jax.tree.leaves(options)
                is_split = not all(one.is_fully_replicated for one in shardings)
                return "right" if is_split else "right, not split", ""
            if find_fault(jax.jit, function, placed, options, want):
                return "jax.jit fails too", ""
            specs = [arg.sharding.spec for arg in placed]
            return "FAILED", f"{dict(mesh.shape)} {specs} {options}: {fault}"
    return "JAX refuses", ""


def run(harness, seed, counts):
    rng = np.random.default_rng([zlib.crc32(harness.fullname.encode()), seed])
    try:
        args = harness.dyn_args_maker(np.random.RandomState(rng.integers(2**31)))
        want = [np.asarray(leaf) for leaf in to_plain(jax.jit(harness.dyn_fun)(*args))]
    except Exception:
        counts["one device", "JAX refuses"] += 1
        return
    # Without a key the numbers differ from run to run, but the devices must agree on them.
    want = None if harness.group_name == "rng_uniform" else want
    for kind in KINDS:
        verdict, detail = judge(rng, harness.dyn_fun, args, kind, want)
        counts[kind, verdict] += 1
        if detail:
            print(f"{harness.fullname} on {kind} axes {detail}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-group", type=int, default=3, help="harnesses from each group")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slice", default="1/1", help="K/N runs the Kth of N parts")
    parser.add_argument("--only", default="", help="a part of the harnesses' names")
    options = parser.parse_args()
    # The harnesses read the command line too.
    del sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)
    jax.config.update("jax_disable_most_optimizations", True)
    from jax._src.internal_test_util.test_harnesses import all_harnesses

    warnings.simplefilter("ignore")
    groups = collections.defaultdict(list)
    for harness in all_harnesses:
        if harness.filter("cpu", one_containing=options.only):
            groups[harness.group_name].append(harness)
    part, parts = map(int, options.slice.split("/"))
    names, counts = sorted(groups)[part - 1 :: parts], collections.Counter()
    for name in names:
        rng = np.random.default_rng([zlib.crc32(name.encode()), options.seed])
        for index in rng.permutation(len(groups[name]))[: options.per_group]:
            run(groups[name][index], options.seed, counts)
        jax.clear_caches()
    print(f"JAX {jax.__version__}, {len(names)} of {len(groups)} groups")
    for (kind, verdict), count in sorted(counts.items()):
        print(f"{kind:>10}  {verdict:<18}{count:6}")
    sys.exit(any(verdict == "FAILED" for _, verdict in counts))


if __name__ == "__main__":
    main()
