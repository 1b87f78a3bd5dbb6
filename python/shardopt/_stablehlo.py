"""StableHLO's pretty form, which only JAX's copy of MLIR can parse."""

from __future__ import annotations

from typing import Any

from ._extras import import_extra


def print_generic(operation: Any) -> str:
    return str(operation.get_asm(print_generic_op_form=True, enable_debug_info=True))


def to_generic(text: str | bytes, name: str = "<string>") -> str:
    """Converts StableHLO in any form. An op without a location gets its line in `name`."""
    mlir = import_extra("jax._src.interpreters.mlir", "jax")
    ir = import_extra("jaxlib.mlir.ir", "jax")
    if isinstance(text, bytes):
        text = text.removeprefix(b"\xef\xbb\xbf")
    with mlir.make_ir_context():
        quoted = str(ir.StringAttr.get(name))
        try:
            return print_generic(ir.Module.parse(text).operation).replace(
                'loc("-":', f"loc({quoted}:"
            )
        except ir.MLIRError as error:
            raise ValueError(str(error).replace('"-":', f"{name}:")) from None
