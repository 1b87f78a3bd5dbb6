"""Puts each primitive of primitives.txt to MindSpore under a range of strategies.

usage: probe_primitives.py OUT [PRIMITIVE...]    (the oracle's folder must be on PYTHONPATH)

OUT receives a dump per case and index.jsonl, which score.py reads.
"""

import gc
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["MS_DEV_DUMP_IR_PARALLEL_DETAIL"] = "1"
import ask
import numpy as np

DEVICES = 8
TYPES = {"": "float32", "i": "int32", "l": "int64", "b": "bool", "u": "uint8", "h": "float16"}

SOURCE = """import mindspore as ms
from mindspore import nn, ops
from mindspore.ops import auto_generate
layout = ms.Layout((4, 2), ("x", "y"))
class Net(nn.Cell):
    def __init__(self, tensors):
        super().__init__()
        self.op = {module}.{constructor}{shard}
        {parameters}
    def construct(self, {inputs}):
        return self.op({arguments})
"""


def labels_of(operand: str) -> str:
    return operand.split(":")[0].strip("$.")


def strategies(operands: list[str]) -> Iterator[str | None]:
    """None, no split, each dimension in two (also in one operand, or by Layout), the batch."""
    labels = [labels_of(operand) for operand in operands]

    def cut(label: str, count: int, only: int | None = None) -> str:
        return str(
            tuple(
                tuple(count if c == label and only in (None, i) else 1 for c in dims)
                for i, dims in enumerate(labels)
            )
        )

    def lay_out(label: str) -> str:
        maps = [", ".join(repr("y" if c == label else "None") for c in dims) for dims in labels]
        return "(" + "".join(f"layout({axes}), " for axes in maps) + ")"

    yield None
    yield cut("", 1)
    letters = list(dict.fromkeys(c for c in "".join(labels) if c.isalpha()))
    for letter in letters:
        yield cut(letter, 2)
        holders = [i for i, dims in enumerate(labels) if letter in dims]
        if len(holders) > 1:
            yield cut(letter, 2, holders[0])
    yield cut(letters[0], DEVICES)
    yield from map(lay_out, letters)


def build(path: Path, line: str, strategy: str | None) -> tuple[Any, list[Any]]:
    constructor, arguments, shapes = (part.strip() for part in line.split("|"))
    operands = shapes.split()
    held = [i for i, operand in enumerate(operands) if operand[0] == "$"]
    for i in held:
        arguments = arguments.replace(f"x{i}", f"self.x{i}")
    name = constructor.split("(")[0]
    path.write_text(
        SOURCE.format(
            module="ops" if hasattr(ask.ms.ops, name) else "auto_generate",
            constructor=constructor,
            shard=f".shard({strategy})" if strategy else "",
            parameters="; ".join(f"self.x{i} = ms.Parameter(tensors[{i}], 'x{i}')" for i in held),
            inputs=", ".join(f"x{i}" for i in range(len(operands)) if i not in held),
            arguments=arguments,
        )
    )
    spec = importlib.util.spec_from_file_location("net", path)
    assert spec and spec.loader
    module = sys.modules["net"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    tensors = [
        ask.ms.Tensor(
            np.zeros(
                [int(c) if c.isdigit() else 16 if c.isupper() else 8 for c in labels_of(operand)],
                TYPES[operand.partition(":")[2]],
            )
        )
        for operand in operands
    ]
    return module.Net(tensors).set_train(), [t for i, t in enumerate(tensors) if i not in held]


def compile_and_read_default(*arguments: Any, compile_rank: Any = ask.compile_rank) -> Any:
    """Adds the strategy that MindSpore chose for an op without one."""
    result = compile_rank(*arguments)
    for dump in ask.dumps("validate"):
        for line in Path(dump).read_text().splitlines():
            found = re.search(r"instance name: op\}.*gen_strategy: (\((\([^()]*\)|, )*\))", line)
            if found:
                result["default"] = re.sub(r"I64\((\d+)\)", r"\1", found[1])
    return result


def main(out: Path, wanted: list[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    ask.compile_rank = compile_and_read_default
    gc.freeze()
    lines = Path(__file__).with_name("primitives.txt").read_text().splitlines()
    with open(out / "index.jsonl", "a", buffering=1) as index:
        for number, line in enumerate(lines):
            name = line.split("(")[0]
            if line.startswith("#") or (wanted and name not in wanted):
                continue
            for case, strategy in enumerate(strategies(line.split("|")[2].split())):
                file = f"{name}_{number}_{case}"
                source = out / f"{file}.py"
                result, dump, _ = ask.isolated(
                    (DEVICES, {}, lambda p=source, t=line, s=strategy: build(p, t, s)), 0, False
                )
                source.unlink(missing_ok=True)
                if not dump:
                    print(line, "has no dump:", result.get("message", "")[-200:], flush=True)
                    if strategy is None:
                        break
                    continue
                if result["verdict"] == "no_verdict":  # It wrote the dump, and then crashed.
                    result.update(verdict="reject", message="MindSpore crashed")
                (out / f"{file}.ir").write_text(dump)
                result.update(file=f"{file}.ir", devices=DEVICES, stages=1, blame=None)
                index.write(json.dumps({**result, "case": line, "strategy": strategy}) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
