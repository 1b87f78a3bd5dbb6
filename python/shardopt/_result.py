"""Programs in memory, what the steps return, and the exception that carries it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from . import _native
from ._diagnostics import Diagnostic, format_diagnostics, from_raw

_Result = TypeVar("_Result", bound="Result")


@dataclass(frozen=True)
class Module:
    """A program in memory: MLIR text or bytecode, generic StableHLO, or a MindSpore dump."""

    contents: str | bytes = field(repr=False)
    # What diagnostics call it.
    name: str = "<string>"

    def __bytes__(self) -> bytes:
        if isinstance(self.contents, bytes):
            return self.contents
        return self.contents.encode(errors="surrogateescape")

    @property
    def text(self) -> str:
        return bytes(self).decode(errors="replace")

    def __str__(self) -> str:
        return self.text

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(bytes(self))


@dataclass(frozen=True, repr=False)
class Result:
    """It is true if there was no error, and prints as its diagnostics."""

    ok: bool
    diagnostics: tuple[Diagnostic, ...]
    # What the command would write, and nothing after an error.
    data: bytes = b""

    @property
    def output(self) -> str:
        return self.data.decode(errors="replace")

    @property
    def errors(self) -> tuple[Diagnostic, ...]:
        return tuple(found for found in self.diagnostics if found.severity == "error")

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return tuple(found for found in self.diagnostics if found.severity == "warning")

    @property
    def summary(self) -> str:
        counts = {"error": len(self.errors), "warning": len(self.warnings)}
        return ", ".join(f"{n} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items())

    def raise_for_errors(self: _Result) -> _Result:
        if not self.ok:
            raise ShardOptError(self)
        return self

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return format_diagnostics(self.diagnostics) + self.summary

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary}>"


class ShardOptError(Exception):
    """The input has errors."""

    __module__ = "shardopt"

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self.result.diagnostics

    def __str__(self) -> str:
        return f"{self.result.summary}\n{format_diagnostics(self.diagnostics).rstrip()}"


def make_result(raw: _native.RawResult) -> Result:
    ok, data, diagnostics = raw
    return Result(ok, tuple(map(from_raw, diagnostics)), data)
