"""Follows each kind of fix for a program or a plan, and compares values with the unsplit program.

The faults are those of test/rules/. An edit reads its values out of the fix, as a user would.
"""

import json
import re
import subprocess

import pytest

HEADER = re.compile(r"^(//.*|RUN:.*|CHECK.*)$", re.M)


@pytest.fixture
def example(root, tmp_path):
    """Writes a rule's example as model.mlir, and perhaps plan.yaml. Returns the arguments."""

    def write(name):
        (path,) = (root / "test").glob(f"{name}.*" if "/" in name else f"rules/{name}.*")
        text = HEADER.sub("", path.read_text())
        if path.suffix == ".mlir":
            text = "#--- model.mlir\n" + text
        for part in text.split("#--- ")[1:]:
            file, _, contents = part.partition("\n")
            (tmp_path / file).write_text(contents)
        return ["model.mlir"] + ["--plan=plan.yaml"] * (tmp_path / "plan.yaml").exists()

    return write


def run(folder, *command):
    done = subprocess.run(
        [*command, "--diagnostics=json"], cwd=folder, capture_output=True, text=True
    )
    return done, [json.loads(line) for line in done.stderr.splitlines() if line.startswith("{")]


def find_fix(folder, rule, arguments):
    _, found = run(folder, "shard-opt", "--verify", *arguments)
    return next(each["fix"] for each in found if each["rule"] == rule)


def expect_right(folder, arguments):
    _, found = run(folder, "shard-opt", "--verify", *arguments)
    assert found == []
    # The examples about memory and hosts are too large to run.
    model = folder / "model.mlir"
    model.write_text(model.read_text().replace("65536", "64"))
    done, _ = run(folder, "shard-run", "--check", "-O0", *arguments)
    assert done.returncode == 0 and "check passed" in done.stdout + done.stderr, done.stderr


@pytest.mark.parametrize(
    ("name", "rule", "options"),
    [
        ("default-strategy", None, ["--target=mindspore"]),
        ("device-count", None, []),
        ("indivisible", None, []),
        ("invalid-count", None, []),
        ("reshape-border", None, []),
        ("shared-layout", None, []),
        ("strategy-arity", None, []),
        ("strategy-mismatch", None, []),
        ("whole-dimension", None, []),
        ("repair/Inputs/half-head", "indivisible", []),
        ("repair/Inputs/odd-vocabulary", "indivisible", []),
        ("repair/Inputs/fused-qkv", "indivisible", []),
        ("repair/Inputs/fused-gate", "undeclared-segments", []),
    ],
)
def test_a_repair_keeps_the_values(example, tmp_path, name, rule, options):
    arguments = example(name) + options
    assert find_fix(tmp_path, rule or name, arguments)
    (tmp_path / "unsplit.mlir").write_text((tmp_path / "model.mlir").read_text())
    done, _ = run(tmp_path, "shard-opt", "--fix", *arguments)
    (tmp_path / "model.mlir").write_text(done.stdout)
    expect_right(tmp_path, arguments)
    done, _ = run(tmp_path, "shard-opt", "--lower", "-o", "lowered.mlir", *arguments)
    done, _ = run(tmp_path, "shard-run", "lowered.mlir", "--reference=unsplit.mlir", "-O0")
    assert done.returncode == 0, done.stderr


# The rule, what its fix says, and the text that is then replaced; `{0}` is what the fix named.
EDITS = [
    ("axis-used-twice", r"dimension: (\[.*?\])", "[mp, mp]", "{0}"),
    ("axis-used-twice", r"and (\[.*?\]) gives", "[mp, mp]", "{0}"),
    ("backward-edge", r"this op to stage (\d)", "%a {shard.stage = 0", "%a {{shard.stage = {0}"),
    ("bad-schedule", r"list each action once", "1B0, 1F1]", "1B0, 1F1, 1B1]"),
    ("costly-reshard", r"the layout (\[.*?\])", "[_, dp]", "{0}"),
    ("cross-host", r"the last axis", "mp: 4, dp: 8", "dp: 8, mp: 4"),
    ("empty-stage", r"use (\d) stages", "<pp = 4>", "<pp = {0}, dp = 2>"),
    ("mesh-mismatch", r"use one mesh", "@grid, [mp]", "@wide, [d:(2)4]"),
    ("micro-batch-barrier", r"micro_batches to (\d)", "micro_batches = 2", "micro_batches = {0}"),
    (
        "no-batch-dim",
        r"with (shard.batch_dim = 0)",
        "%x: tensor<8xf32>",
        "%x: tensor<8xf32> {{{0}}}",
    ),
    ("no-mesh", r"one: (shard.mesh .*)", "func.func", "{0}\nfunc.func"),
    ("out-of-memory", r"split 'fc.weight' further", "[_, mp]", "[dp, mp]"),
    (
        "pipeline-bubble",
        r"use (\d) micro",
        "schedule:",
        "inputs: {{arg0: [_]}}\npipeline: {{micro_batches: {0}}}\nschedule:",
    ),
    ("plan-conflict", r"add the exact name", "parameters:", "parameters:\n  head.weight: [_, mp]"),
    ("rank-mismatch", r"write 2 entries", "[mp]", "[mp, _]"),
    ("unknown-axis", r"use (\w+) or", "[tp, _]", "[{0}, _]"),
    ("unmatched-pattern", r"name is '(.*)'", "*.q_porj.weight", "{0}"),
    ("unstaged-parameter", r"add '(.*?)' to", '["layers.1.*"]', '["layers.1.*", "{0}"]'),
]


@pytest.mark.parametrize(("rule", "says", "old", "new"), EDITS, ids=[edit[0] for edit in EDITS])
def test_an_edit_keeps_the_values(example, tmp_path, rule, says, old, new):
    arguments = example(rule)
    named = re.search(says, find_fix(tmp_path, rule, arguments))
    (file,) = (path for path in tmp_path.iterdir() if old in path.read_text())
    file.write_text(file.read_text().replace(old, new.format(*named.groups())))
    # Memory is bought with traffic.
    expect_right(tmp_path, arguments + ["--ignore=costly-reshard"] * (rule == "out-of-memory"))


def test_the_schedule_for_a_deadlock_finishes(example, tmp_path):
    arguments = example("deadlock")
    ranks = find_fix(tmp_path, "deadlock", arguments).partition("finishes: ")[2]
    plan = tmp_path / "plan.yaml"
    plan.write_text(plan.read_text().partition("ranks:")[0] + ranks)
    expect_right(tmp_path, [*arguments, "--ignore=pipeline-bubble"])


@pytest.mark.parametrize("rule", ["no-mesh", "no-pipeline"])
def test_the_option_in_a_fix_works(example, tmp_path, rule):
    arguments = example(rule)
    option = re.search(r"pass (--[\w=]+)", find_fix(tmp_path, rule, arguments))[1]
    expect_right(tmp_path, [*arguments, option])


def test_each_way_to_the_device_count_works(example, tmp_path):
    arguments = [*example("world-size"), "--devices=8"]
    ways = re.findall(r"(\w+) = (\d+)", find_fix(tmp_path, "world-size", arguments))
    assert len(ways) == 3
    for axis, size in ways:
        mesh = {"pp": 1, "tp": 4} | {axis: int(size)}
        (tmp_path / "plan.yaml").write_text(json.dumps({"mesh": mesh}))
        expect_right(tmp_path, arguments)
