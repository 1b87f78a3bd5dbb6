"""A drop-in for `jax.jit`."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from ._release import jax
from ._xla import describe_placement, get_tracing_settings, is_tracing, partition

# These go to shard-opt, and all other options to `jax.jit`.
_OWN_OPTIONS = ("werror", "ignore")


def _to_tuple(given: int | str | Iterable[Any] | None) -> tuple[Any, ...]:
    return (given,) if isinstance(given, int | str) else tuple(given or ())


def _find_static(function: Callable[..., Any], options: Mapping[str, Any]) -> set[int | str]:
    """Positions and names. As in JAX, either is inferred from the other if it is not given."""
    numbers, names = options.get("static_argnums"), options.get("static_argnames")
    static = {*_to_tuple(numbers), *_to_tuple(names)}
    if static and None in (numbers, names):
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            return static
        for position, parameter in enumerate(parameters):
            spellings = {position, parameter.name}
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and spellings & static:
                static |= spellings
    return static


def _describe(leaf: Any) -> Hashable:
    return jax.typeof(leaf), describe_placement(leaf)


class Jitted:
    """A function that is partitioned and compiled once for each signature it is called with."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._own_options = {name: options.pop(name) for name in _OWN_OPTIONS if name in options}
        self._jax_options = options
        self._jitted = jax.jit(function, **options)
        self._static = _find_static(function, options)
        self._compiled: dict[Hashable, Any] = {}

    def _is_static(self, position: int, count: int) -> bool:
        return position in self._static or position - count in self._static

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Inside another transformation, it is a part of the outer program.
        if is_tracing():
            return self._jitted(*args, **kwargs)
        dynamic, named = args, kwargs
        fixed: list[tuple[int | str, Any, Any]] = []
        if self._static:
            dynamic = tuple(a for i, a in enumerate(args) if not self._is_static(i, len(args)))
            named = {name: a for name, a in kwargs.items() if name not in self._static}
            fixed = [(i, type(a), a) for i, a in enumerate(args) if self._is_static(i, len(args))]
            fixed += [(n, type(a), a) for n, a in sorted(kwargs.items()) if n in self._static]
        leaves, structure = jax.tree.flatten((dynamic, named))
        try:
            key: Any = (structure, *fixed, *map(_describe, leaves), get_tracing_settings())
            compiled = self._compiled.get(key)
        except TypeError:
            # JAX's own message names the argument at fault.
            self._jitted.trace(*args, **kwargs)
            raise
        if compiled is None:
            compiled = self._compiled[key] = self.lower(*args, **kwargs).compile()
        return compiled(*dynamic, **named)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """A `jax.stages.Lowered` that holds the per-device program."""
        return partition(self._jitted.lower(*args, **kwargs), self._function, self._own_options)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._jitted.eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        self._compiled.clear()
        self._jitted.clear_cache()


def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Like `jax.jit`, whose options it takes, but shard-opt partitions the program.

    Errors raise `ShardOptError`, and warnings are of the class `ShardingWarning`. `werror` and
    `ignore` raise or silence them by rule.
    """
    return functools.partial(jit, **options) if function is None else Jitted(function, **options)
