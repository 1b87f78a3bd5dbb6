"""Compares shard-opt's verdicts with MindSpore's.

usage: score.py [--at-least PERCENT] [--blame] FOLDER...

A folder holds dumps, which may be packed, with MindSpore's verdicts in index.jsonl, in
cases.jsonl, or in a CASE.json each. shard-opt must be on the PATH.
"""

import argparse
import json
import lzma
import re
import subprocess
import sys
import tarfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]
# MindSpore gives such an op the wrong slices, and notices only if a later shape does not fit. So
# that it compiles says nothing, and these cases are counted apart.
MISCUT = re.compile("which cuts dimension 0 of its first input|cannot then combine the indices")
# shard-opt gives no verdict on such a primitive, so these are counted apart too.
UNRELIABLE = "may fail inside MindSpore's own passes"


def read_cases(folder: Path) -> Iterator[tuple[Record, bytes]]:
    """Each verdict, with the text of its dump."""
    packed: dict[str, bytes] = {}
    if (folder / "dumps.tar.xz").exists():
        with tarfile.open(folder / "dumps.tar.xz") as archive:
            for member in archive:
                if stream := archive.extractfile(member):
                    packed[member.name] = stream.read()
    for index in sorted(folder.glob("*.json*")):
        for record in map(json.loads, index.read_text().splitlines()):
            name = record.setdefault("file", f"{record.get('id') or record.get('case')}.ir")
            # An untagged dump needs a plan for its stages.
            if record["verdict"] in ("accept", "reject") and "_untagged" not in name:
                text = packed.get(name) or (folder / name).read_bytes()
                yield record, lzma.decompress(text) if name.endswith(".xz") else text


def verify(record: Record, dump: bytes, *options: str) -> tuple[int, list[Record]]:
    """The exit status of shard-opt, and its findings."""
    counts = [f"--devices={record['devices']}", f"--stages={record.get('stages', 1)}"]
    run = subprocess.run(
        ["shard-opt", "-", "--verify", "--diagnostics=json", *counts, *options],
        input=dump,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=False,
    )
    if run.returncode not in (0, 1):
        sys.exit(f"{record['file']}: shard-opt ended with status {run.returncode}")
    return run.returncode, [json.loads(line) for line in run.stderr.splitlines()]


def list_places(messages: list[Record]) -> list[str]:
    return [f"{message.get('file')}:{message.get('line')}" for message in messages]


def score(folder: Path, check_blame: bool) -> float:
    total, agreed, miscut, unchecked, blamed, blames = 0, 0, 0, 0, 0, 0
    rules: Counter[str] = Counter()
    for record, dump in read_cases(folder):
        status, findings = verify(record, dump)
        errors = [finding for finding in findings if finding["severity"] == "error"]
        rules.update({f"{finding['rule']} ({finding['severity']})" for finding in findings})
        total += 1
        is_specific = all(error["rule"] != "bad-input" for error in errors)
        if is_specific and status == (record["verdict"] == "reject"):
            agreed += 1
        elif errors and all(MISCUT.search(error["message"]) for error in errors):
            miscut += 1
        elif not errors and any(UNRELIABLE in finding["message"] for finding in findings):
            unchecked += 1
        else:
            theirs = (record.get("log") or [record.get("message", "")])[0]
            ours = f"{errors[0]['message']} [{errors[0]['rule']}]" if errors else "accept"
            print(f"differs: {record['file']}: MindSpore: {theirs[:200] or 'accept'}; ours: {ours}")
        if check_blame and record.get("blame") and errors:
            blames += 1
            if record["blame"] in list_places(errors):
                blamed += 1
            elif record["blame"] in list_places([n for error in errors for n in error["notes"]]):
                blamed += 1
                print(f"in a note: {record['file']}: {record['blame']}")
            else:
                print(f"other line: {record['file']}: {record['blame']}")
    total -= miscut + unchecked
    print(f"{folder.name}: {agreed} of {total} verdicts agree; {blamed} of {blames} blamed lines")
    if miscut:
        print(f"  {miscut} more compile, though an op gets the wrong slices")
    if unchecked:
        print(f"  {unchecked} more fail, and shard-opt warns that they may")
    print("  dumps per rule:", ", ".join(f"{rule} {n}" for rule, n in rules.most_common()))
    return 100 * agreed / total if blamed == blames and total else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-least", type=float, default=0, metavar="PERCENT")
    parser.add_argument("--blame", action="store_true", help="require MindSpore's line too")
    parser.add_argument("folders", nargs="+", type=Path)
    options = parser.parse_args()
    shares = [score(folder, options.blame) for folder in options.folders]
    sys.exit(min(shares) < options.at_least)


if __name__ == "__main__":
    main()
