"""Asks MindSpore whether it accepts the strategies that shard-opt suggests.

usage: check_fixes.py ORACLE VERDICTS COUNT

Takes the first COUNT rejected cases of VERDICTS in which every error comes with a strategy, puts
those strategies in, and compiles the result. It needs MindSpore, and shard-opt on the PATH.
"""

import ast
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from score import Record, read_cases, verify

CASE_FIELDS = ("id", "devices", "rank", "family", "inputs", "ops")


def sets_strategy(edit: Record) -> bool:
    return bool(edit["subject"].startswith("self.op") and edit.get("after"))


def list_repaired(folder: Path) -> Iterator[Record]:
    for case, dump in read_cases(folder):
        if case["verdict"] != "reject":
            continue
        errors = [finding for finding in verify(case, dump)[1] if finding["severity"] == "error"]
        edits = [next(filter(sets_strategy, error.get("edits", ())), None) for error in errors]
        if edits and all(edits):
            for edit in filter(None, edits):
                op = case["ops"][int(edit["subject"].removeprefix("self.op"))]
                op["strategy"] = ast.literal_eval(edit["after"])
            yield {field: case[field] for field in CASE_FIELDS}


def main(oracle: Path, verdicts: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as work:
        cases = islice(list_repaired(verdicts), count)
        Path(work, "in.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
        command = [sys.executable, str(oracle / "run_cases.py"), "in.jsonl", "out.jsonl"]
        subprocess.run(command, cwd=work, check=True)
        answers = [json.loads(line) for line in Path(work, "out.jsonl").read_text().splitlines()]
    refused = [answer for answer in answers if answer["verdict"] != "accept"]
    for answer in refused:
        strategies = [op["strategy"] for op in answer["ops"]]
        print(answer["id"], answer["devices"], strategies, answer.get("reason", "")[:200])
    print(f"MindSpore accepts {len(answers) - len(refused)} of {len(answers)} suggested fixes")
    sys.exit(bool(refused))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), int(sys.argv[3]))
