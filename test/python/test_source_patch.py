"""The parts of shardopt.mindspore and shardopt.torch that need no framework."""

import ast
import subprocess
import sys

import pytest

import shardopt
from shardopt.mindspore._apply import find_strategy, is_repair, write_patch

HEAD = """\
class Net(Cell):
    def __init__(self):
        super().__init__()

    def construct(self, a, b):
"""
STRATEGY = "((2,), (2,))"


def patch(folder, body, *repairs):
    """Each repair is an op and the text at which it starts. Returns the patched source."""
    file = folder / "net.py"
    file.write_bytes((HEAD + f"        {body}").encode())
    found = []
    for op, start in repairs:
        column = 9 + body.encode().index(start.encode())
        rule = "reshape-border" if op == "Reshape" else "default-strategy"
        kind = "copy" if op == "Reshape" else "strategy"
        edit = shardopt.Edit(kind, f"ops.{op}()", after=STRATEGY, applied=True)
        fix = f"calling an ops.{op}().shard({STRATEGY}) here"
        at = (str(file), 6, column)
        found.append(shardopt.Diagnostic("warning", rule, "", *at, fix=fix, edits=(edit,)))
    subprocess.run(["patch", "-s", file], input=write_patch(found).encode(), check=True)
    return file.read_text()


@pytest.mark.parametrize(
    "body, repairs, expected",
    [
        ("c = a + b\n", [("Add", "a +")], "c = self.sharded_add(a, b)"),
        ("a += b\n", [("Add", "a +=")], "a = self.sharded_add(a, b)"),
        ("f('é', (a) + (  # +\n b))\n", [("Add", "(a)")], "f('é', self.sharded_add(a, b))"),
        (
            "c = a * b + b\n",
            [("Add", "a *"), ("Mul", "a *")],
            "c = self.sharded_add(self.sharded_mul(a, b), b)",
        ),
        ("c = ops.mul(a, b)\n", [("Mul", "ops")], "c = self.sharded_mul(a, b)"),
        ("c = a.abs().view(2)\n", [("Reshape", "a.abs")], "c = a.abs().view(2).copy()"),
        (
            "c = b + a.view(2)\n",
            [("Reshape", "a.view"), ("Add", "b +")],
            "c = self.sharded_add(b, a.view(2).copy())",
        ),
    ],
)
def test_an_expression_is_rewritten(tmp_path, body, repairs, expected):
    constructor, method = ast.parse(patch(tmp_path, body, *repairs)).body[0].body
    assert ast.unparse(method.body) == expected
    made = ast.unparse(constructor)
    assert all(f"ops.{op}().shard({STRATEGY})" in made for op, _ in repairs if op != "Reshape")


@pytest.mark.parametrize("body, start", [("c = a + b + b\n", "a +"), ("a[f()] += b\n", "a[")])
def test_a_doubtful_expression_gets_a_comment(tmp_path, body, start):
    patched = patch(tmp_path, body, ("Add", start))
    assert ast.dump(ast.parse(patched)) == ast.dump(ast.parse(f"{HEAD}        {body}"))
    assert "# shard-opt: calling an ops.Add()" in patched


@pytest.mark.parametrize(
    "dump, devices, receiver",
    [("mul_mismatch.ir", 32, "self.mul1"), ("default_strategy.ir", 128, "ops.Add()")],
)
def test_apply_reads_the_repairs_that_fix_reports(root, dump, devices, receiver):
    reported = shardopt.fix(root / "examples" / dump, devices=devices).diagnostics
    (call,) = (find_strategy(found) for found in reported if is_repair(found))
    assert call.subject == receiver and len(ast.literal_eval(call.after)) == 2


@pytest.mark.parametrize("extra, function", [("mindspore", "check"), ("torch", "export")])
def test_a_missing_framework_says_what_to_install(monkeypatch, extra, function):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install 'shardopt\[{extra}\]'"):
        getattr(getattr(shardopt, extra), function)(print)
