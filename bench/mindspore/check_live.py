"""Compares `shardopt.mindspore.check` with MindSpore's own passes, on live nets.

usage: check_live.py settings|repairs [CASE...]    (the oracle's folder must be on PYTHONPATH)

`settings` compares the verdicts on more_settings.py. `repairs` takes a net for each kind of fix,
follows the fix that `check` offers, and has both judge the result. If the fix changes which ops
run, the net must also give the same values as before, unsplit on the CPU.
"""

import gc
import os
import pickle
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ask
import mockdev
import more_repairs
import more_settings
import numpy as np
from more_pipelines import Case

from shardopt import Diagnostic
from shardopt.mindspore import apply, check


def judge(case: Case, applies: bool = False) -> tuple[str | None, list[Diagnostic], str]:
    """MindSpore's error, ours with the warnings, and the patch; after `apply`, if it `applies`."""
    devices, context, build = case
    with tempfile.NamedTemporaryFile() as ours:

        def build_and_check() -> tuple[Any, list[Any]]:
            net, inputs = build()
            result = check(net, *inputs, target="mindspore@2.10")
            patch = apply(net, result) if applies else ""
            if applies and not patch:
                result = check(net, *inputs, target="mindspore@2.10")
            Path(ours.name).write_bytes(pickle.dumps((result.errors + result.warnings, str(patch))))
            return net, inputs

        stages = context.get("pipeline_stages", 1)
        for stage in range(stages):
            own = build if stage and not applies else build_and_check
            theirs = ask.isolated((devices, context, own), stage * devices // stages, False)[0]
            if theirs["verdict"] != "accept":
                break
        written = Path(ours.name).read_bytes()
    if not written:
        sys.exit(f"the net was not checked: {theirs['message']}")
    findings, patch = pickle.loads(written)
    return theirs.get("message"), list(findings), patch


def compute(case: Case) -> Any:
    """The net's result for fixed random values; None if the CPU lacks one of its kernels."""
    ms = ask.ms

    def fill(tensor: Any) -> Any:
        random, dtype = np.random.default_rng(tensor.size), ms.dtype_to_nptype(tensor.dtype)
        if np.issubdtype(dtype, np.floating):
            return ms.Tensor(random.normal(size=tensor.shape).astype(dtype))
        return ms.Tensor(random.integers(2, size=tensor.shape).astype(dtype))

    with tempfile.TemporaryDirectory() as folder:
        if not os.fork():
            try:
                os.chdir(folder)
                with mockdev.on_cpu():
                    ms.set_context(mode=ms.PYNATIVE_MODE)
                    net, inputs = case[2]()
                    while hasattr(net, "network"):
                        net = net.network
                    for parameter in net.get_parameters():
                        parameter.set_data(fill(parameter))
                    np.save("result.npy", net(*map(fill, inputs)).asnumpy())
            except Exception as error:
                Path("error.txt").write_text(str(error))
            finally:
                os._exit(0)
        os.wait()
        if (failure := Path(folder, "error.txt")).exists():
            if re.search("unregistered|Create kernelmod", failure.read_text()):
                return None
            sys.exit(failure.read_text())
        return np.load(Path(folder, "result.npy"))


def list_errors(findings: list[Diagnostic]) -> list[str]:
    return [f"{found.message} [{found.rule}]" for found in findings if found.severity == "error"]


def compare_settings(name: str) -> str | None:
    theirs, ours, _ = judge(more_settings.CASES[name])
    if bool(theirs) == bool(list_errors(ours)):
        return None
    return f"MindSpore: {theirs or 'accept'}; ours: {list_errors(ours) or 'accept'}"


def try_repair(name: str) -> str | None:
    repair = more_repairs.REPAIRS[name]
    theirs, ours, _ = judge(repair.case)
    found = next((found for found in ours if found.rule == repair.rule), None)
    if found is None or (found.severity == "error" and not theirs):
        return f"before the fix, MindSpore: {theirs or 'accept'}; ours: {ours}"
    with ExitStack() as stack:
        if repair.follow:
            repaired = repair.follow(found.fix or "")
            theirs, ours, _ = judge(repaired)
        else:
            theirs, ours, patch = judge(repaired := repair.case, applies=True)
            if patch:
                repaired = stack.enter_context(more_repairs.load_patched(patch)).REPAIRS[name].case
                theirs, ours, _ = judge(repaired)
        if theirs or list_errors(ours) or any(each.message == found.message for each in ours):
            return f"after `{found.fix}`, MindSpore: {theirs or 'accept'}; ours: {ours}"
        if not repair.changes_ops:
            return None
        before, after = compute(repair.case), compute(repaired)
    if before is None or after is None:
        print(f"{name}: values not compared, as the CPU lacks a kernel", flush=True)
    elif before.shape != after.shape or not np.allclose(before, after, atol=1e-5):
        return f"`{found.fix}` changes the values"
    return None


def main(kind: str, wanted: list[str]) -> None:
    names, attempt = {
        "settings": (list(more_settings.CASES), compare_settings),
        "repairs": (list(more_repairs.REPAIRS), try_repair),
    }[kind]
    gc.freeze()
    failures = 0
    for name in wanted or names:
        if failure := attempt(name):
            failures += 1
            print(f"{name}: {failure}", flush=True)
    print(
        f"{kind}: MindSpore agrees on {len(wanted or names) - failures} of {len(wanted or names)}"
    )
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
