"""Packs MindSpore's verdicts and dumps for the tests.

usage: record_verdicts.py OUT FOLDER...

Each FOLDER was written by ask.py or probe_primitives.py. OUT is a folder that score.py reads.
"""

import io
import json
import re
import sys
import tarfile
from pathlib import Path

from score import read_cases

FIELDS = ("file", "devices", "stages", "verdict", "message", "strategy")


def scrub(dump: str) -> str:
    """Removes the framework's own source, this machine's folders, and addresses."""
    dump = re.sub(r"(?m)^(.*In file site-packages/\S+:[\d~, ]+)/.*", r"\1", dump)
    dump = re.sub(r"(?<![\w.-])/(?:[\w.-]+/)+(?=[\w.-]+\.py)", "", dump)
    return re.sub(r"\b0x[0-9a-f]{6,}|(?<=\.)\d{12,}", "0", dump)


def main(out: Path, folders: list[Path]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with (
        open(out / "index.jsonl", "w") as index,
        tarfile.open(out / "dumps.tar.xz", "w:xz") as archive,
    ):
        for record, dump in (case for folder in folders for case in read_cases(folder)):
            text = scrub(dump.decode()).encode()
            member = tarfile.TarInfo(record["file"])
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
            kept = {field: record[field] for field in FIELDS if record.get(field)}
            index.write(scrub(json.dumps(kept)) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(folder) for folder in sys.argv[2:]])
