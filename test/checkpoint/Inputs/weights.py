"""Makes and prints small safetensors checkpoints, sharing no code with the tool.

weights.py make DIR SPEC    each line of SPEC is `RANKS[/FILE] NAME SHAPE VALUES`, such as
                            `0-3 q.weight 2x4 range(8*r, 8*r+8)`; `r` is the rank, and the
                            RANKS `.` mean DIR itself. Lines that start with # are skipped.
weights.py show DIR         prints every float32 tensor below DIR
"""

import json
import math
import struct
import sys
from pathlib import Path


def pack(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def write(path, tensors, metadata=None):
    """`tensors` maps a name to its type, shape and bytes."""
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, (dtype, shape, raw) in tensors.items():
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": offsets}
        data += raw
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pack(header, data))


def read_file(path):
    """The tensors and the metadata."""
    raw, tensors = path.read_bytes(), {}
    start = 8 + struct.unpack_from("<Q", raw)[0]
    header = json.loads(raw[8:start])
    metadata = header.pop("__metadata__", {})
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        tensors[name] = (entry["dtype"], entry["shape"], raw[start + begin : start + end])
    return tensors, metadata


def read(folder):
    tensors = {}
    for path in sorted(Path(folder).glob("*.safetensors")):
        tensors |= read_file(path)[0]
    return tensors


def make(folder, spec):
    files = {}
    for line in spec.splitlines():
        if not line.strip() or line.startswith("#"):
            continue
        place, name, sizes, expression = line.split(None, 3)
        ranks, _, file = place.partition("/")
        shape = [] if sizes == "-" else [int(size) for size in sizes.split("x")]
        for part in ranks.split(","):
            bounds = [0] if part == "." else [int(bound) for bound in part.split("-")]
            for rank in range(bounds[0], bounds[-1] + 1):
                values = list(eval(expression, {"r": rank}))
                assert len(values) == math.prod(shape), line
                inner = Path(folder, "" if part == "." else f"rank_{rank}")
                path = inner / f"{(file or 'model').format(r=rank)}.safetensors"
                raw = struct.pack(f"<{len(values)}f", *values)
                files.setdefault(path, {})[name] = ("F32", shape, raw)
    for path, tensors in files.items():
        write(path, tensors)


def show(folder):
    for inner in sorted(Path(folder).glob("rank_*"), key=lambda path: int(path.name[5:])):
        for name, (_, shape, raw) in sorted(read(inner).items()):
            values = " ".join(f"{value:g}" for (value,) in struct.iter_unpack("<f", raw))
            print(inner.name, name, shape, values, ";")


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(sys.argv[2], Path(sys.argv[3]).read_text(encoding="utf-8"))
    else:
        show(sys.argv[2])
