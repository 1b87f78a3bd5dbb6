"""Diagnostics as objects. The library prints them, so they read as the command's do."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from . import _native

Severity = Literal["error", "warning", "remark"]
Format = Literal["text", "json", "sarif"]

# In the order of the C API's enums.
_SEVERITIES: tuple[Severity, ...] = ("error", "warning", "remark")
_FORMATS: tuple[Format, ...] = ("text", "json", "sarif")


@dataclass(frozen=True)
class Note:
    message: str
    file: str | None = None
    line: int | None = None
    column: int | None = None


@dataclass(frozen=True)
class Edit:
    """One change that a fix asks for. Values are spelt as the user writes them."""

    kind: str
    subject: str
    before: str | None = None
    after: str | None = None
    # Whether the output of `fix` has the change.
    applied: bool = False
    file: str | None = None
    line: int | None = None
    column: int | None = None


@dataclass(frozen=True)
class Diagnostic:
    """One finding, with the fields of `--diagnostics=json`. Columns count bytes, from 1."""

    severity: Severity
    rule: str | None
    message: str
    file: str | None = None
    line: int | None = None
    column: int | None = None
    notes: tuple[Note, ...] = ()
    fix: str | None = None
    # The text of the line, where `file` may not be there to read.
    quote: str | None = field(default=None, repr=False, compare=False)
    edits: tuple[Edit, ...] = ()

    def __str__(self) -> str:
        return format_diagnostics([self]).rstrip("\n")


def rules() -> dict[str, str]:
    """The explanation of each rule, by its id."""
    return dict(_native.rules)


def format_diagnostics(diagnostics: Iterable[Diagnostic], format: Format = "text") -> str:
    """What `--diagnostics=FORMAT` prints."""
    if format not in _FORMATS:
        raise ValueError(f"the format must be text, json or sarif, not {format!r}")
    raw = [_to_raw(diagnostic) for diagnostic in diagnostics]
    return _native.print_diagnostics(raw, _FORMATS.index(format)).decode()


def _encode(text: str | None) -> bytes:
    return (text or "").encode(errors="surrogateescape")


def _decode(text: bytes) -> str:
    return text.decode(errors="replace")


def _to_raw_position(at: Diagnostic | Note | Edit, quote: str | None = None) -> _native.RawPosition:
    return os.fsencode(at.file or ""), at.line or 0, at.column or 0, _encode(quote)


def _to_raw(diagnostic: Diagnostic) -> _native.RawDiagnostic:
    return (
        _SEVERITIES.index(diagnostic.severity),
        _encode(diagnostic.rule),
        _encode(diagnostic.message),
        _encode(diagnostic.fix),
        _to_raw_position(diagnostic, diagnostic.quote),
        [(_encode(note.message), _to_raw_position(note)) for note in diagnostic.notes],
        [_to_raw_edit(edit) for edit in diagnostic.edits],
    )


def _to_raw_edit(edit: Edit) -> _native.RawEdit:
    kind, subject, before, after = map(_encode, (edit.kind, edit.subject, edit.before, edit.after))
    return kind, subject, before, after, edit.applied, _to_raw_position(edit)


def _from_raw_edit(raw: _native.RawEdit) -> Edit:
    kind, subject, before, after = map(_decode, raw[:4])
    return Edit(kind, subject, before or None, after or None, raw[4], *_from_raw_position(raw[5]))


def _from_raw_position(raw: _native.RawPosition) -> tuple[str | None, int | None, int | None]:
    return os.fsdecode(raw[0]) or None, raw[1] or None, raw[2] or None


def from_raw(raw: _native.RawDiagnostic) -> Diagnostic:
    severity, rule, message, fix, position, notes, edits = raw
    return Diagnostic(
        _SEVERITIES[severity],
        _decode(rule) or None,
        _decode(message),
        *_from_raw_position(position),
        notes=tuple(Note(_decode(text), *_from_raw_position(at)) for text, at in notes),
        fix=_decode(fix) or None,
        quote=_decode(position[3]) or None,
        edits=tuple(map(_from_raw_edit, edits)),
    )
