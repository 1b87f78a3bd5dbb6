"""Silences findings about hand-written collectives."""

from __future__ import annotations

import re
from typing import Any

from ._release import jax


def allow(*rules: str) -> Any:
    """A context in which ops of a `shard_map` may break these rules, or any if none is named."""
    for rule in rules:
        if not re.fullmatch(r"[a-z]+(-[a-z]+)*", rule):
            raise ValueError(f"{rule!r} is not a rule id, such as 'whole-in-sum'")
    # The scope reaches the compiler in the ops' locations.
    return jax.named_scope(f"shardopt.allow({','.join(rules)})")
