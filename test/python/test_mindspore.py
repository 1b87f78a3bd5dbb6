import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import shardopt
from shardopt.mindspore import apply, check

ms = pytest.importorskip("mindspore", reason="needs MindSpore: make test-mindspore")

INPUTS = Path(__file__).parent / "Inputs"


def load(path):
    spec = importlib.util.spec_from_file_location(f"nets_{abs(hash(path))}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


nets = load(INPUTS / "nets.py")
zeros = nets.zeros


def find_mark(mark, file="nets.py"):
    lines = (INPUTS / file).read_text().splitlines()
    return str(INPUTS / file), 1 + next(n for n, s in enumerate(lines) if s.endswith(f"# {mark}"))


def list_findings(result):
    return [(found.rule, (found.file, found.line)) for found in result.errors + result.warnings]


def load_patched(patch, folder):
    (folder / "nets.py").write_text((INPUTS / "nets.py").read_text())
    subprocess.run(["patch", folder / "nets.py"], input=patch, text=True, check=True)
    return load(folder / "nets.py")


@pytest.fixture(autouse=True)
def reset_context():
    yield
    ms.reset_auto_parallel_context()
    ms.set_context(mode=ms.PYNATIVE_MODE)


def test_apply_mends_each_primitive_that_fails():
    net, inputs = nets.Gates(), (zeros(8, 4), zeros(8, 1))
    result = check(net, *inputs, devices=8)
    assert list_findings(result) == [("strategy-mismatch", find_mark("mismatch"))]
    assert result.errors[0].fix.startswith("self.mul.shard(")
    with pytest.raises(ValueError, match="another net"):
        apply(nets.Gates(), result)

    patch = apply(net, result)
    assert (patch, sorted(patch.applied)) == ("", ["gates.0.mul", "gates.2.mul"])
    assert net.gates[0].mul.in_strategy == ((4, 2), (4, 1))
    assert list_findings(check(net, *inputs, devices=8)) == []


def test_the_fix_for_a_layers_primitive_works_in_the_users_cell():
    net = nets.Layers()
    (error,) = check(net, zeros(8, 8), devices=8).errors
    (edit,) = error.edits
    assert edit.subject == "self.layers[0].matmul"
    exec(f"{edit.subject}.shard({edit.after})", {"self": net})
    assert check(net, zeros(8, 8), devices=8)


def test_a_training_step_is_reported_in_the_model():
    net = ms.nn.WithLossCell(nets.Layers(), ms.nn.MSELoss())
    step = ms.nn.TrainOneStepCell(net, ms.nn.SGD(net.trainable_params()))
    errors = check(step, zeros(24, 8), zeros(24, 6), devices=12).errors
    (whole,) = (error for error in errors if "multiple of 8" in error.message)
    assert whole.file == str(INPUTS / "nets.py")


def test_apply_mends_layouts_of_a_primitive_in_a_list():
    net, inputs = nets.Matrix(), (zeros(8, 8), zeros(8, 8))
    result = check(net, *inputs, devices=8)
    assert list_findings(result) == [("strategy-mismatch", find_mark("layouts"))] * 2
    assert list(apply(net, result).applied) == ["steps[0]"]
    assert check(net, *inputs, devices=8)


@pytest.mark.parametrize(
    "build, shapes, rule, mark",
    [
        ("Residual", [(1024, 256)] * 2, "default-strategy", "default"),
        ("build_pipeline", [(2, 4, 16)], "reshape-border", "border"),
    ],
)
def test_the_patch_mends_the_source(tmp_path, build, shapes, rule, mark):
    net, inputs = getattr(nets, build)(), [zeros(*shape) for shape in shapes]
    result = check(net, *inputs, devices=8)
    assert list_findings(result) == [(rule, find_mark(mark))]
    patched = load_patched(apply(net, result), tmp_path)
    assert list_findings(check(getattr(patched, build)(), *inputs, devices=8)) == []


def test_shapes_that_only_ascend_accepts():
    result = check(nets.Rotation(), zeros(4, 2, 8, 16), zeros(16, 16), devices=8)
    assert list_findings(result) == [("indivisible", find_mark("rotation"))]


def test_a_sharded_cell_needs_init():
    result = check(nets.Query(), zeros(4, 8), devices=2)
    assert list_findings(result) == [("no-mesh", find_mark("cell"))]
    assert "init()" in result.errors[0].fix and "msrun --worker_num=2" in result.errors[0].fix

    net = ms.nn.SequentialCell([ms.nn.Dense(8, 8)])
    net[0].shard(((2, 1),))
    line = sys._getframe().f_lineno - 1
    assert list_findings(check(net, zeros(4, 8))) == [("no-mesh", (__file__, line))]


def test_sharded_primitives_need_init_or_a_count():
    error = check(nets.Gate(1), zeros(8, 4), zeros(8, 1)).errors[0]
    assert error.rule == "no-mesh" and "init()" in error.fix and "--worker_num=8" in error.fix


def test_the_context_gives_the_settings():
    net, inputs = nets.Gate(1), (zeros(2, 4), zeros(2, 1))
    ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", device_num=8)
    (remark,) = check(net, *inputs).diagnostics
    assert "8 devices" in remark.message and "one device's share" in remark.message
    ms.set_auto_parallel_context(full_batch=True)
    assert [error.rule for error in check(net, *inputs).errors] == ["indivisible"]


def test_the_context_says_how_the_data_is_shared_out():
    net, inputs = nets.Gate(1), (zeros(2, 4), zeros(2, 1))
    ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", device_num=8)
    ms.set_auto_parallel_context(dataset_strategy=((4, 1), (4, 1)))
    assert check(net, *inputs)
    ms.set_auto_parallel_context(dataset_strategy=((4, 1), (8, 1)))
    (error,) = check(net, zeros(2, 4), zeros(1, 1)).errors
    assert "dataset_strategy splits input 1 8 ways" in error.message


def test_the_result_gives_the_graph_to_the_other_steps():
    result = check(nets.Gate(), zeros(8, 4), zeros(8, 1), devices=8)
    assert shardopt.verify(result.module, **result.options).errors == result.errors
    assert [found.rule for found in result.find_repairs() if found.fix] == ["strategy-mismatch"]


def test_nothing_changes_and_a_net_that_has_run_is_checked(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    ms.set_context(mode=ms.GRAPH_MODE)
    net, inputs = nets.Gate(), (zeros(8, 4) + 2, zeros(8, 1) + 3)
    assert net(*inputs).sum() == 8 * 4 * 6

    def observe():
        contexts = [ms.get_context(key) for key in ("mode", "device_target", "save_graphs")]
        contexts += [ms.get_auto_parallel_context(key) for key in ("parallel_mode", "device_num")]
        own = dict(net.get_flags()), dict(net.mul.attrs), net.mul.instance_name
        return contexts, own, set(net.compile_cache), dict(os.environ), os.listdir()

    before = observe()
    capfd.readouterr()
    assert [error.rule for error in check(net, *inputs, devices=8).errors] == ["strategy-mismatch"]
    assert capfd.readouterr() == ("", "")
    assert observe() == before
    assert net(*inputs).sum() == 8 * 4 * 6


def test_a_net_that_does_not_compile_gets_mindspores_message():
    (error,) = check(nets.Gate(), zeros(8, 4), zeros(3, 3), devices=8).errors
    assert (error.rule, (error.file, error.line)) == ("bad-input", find_mark("mismatch"))
    assert "broadcast" in error.message


def launch(folder, script, *arguments, devices=8):
    command = [
        sys.executable,
        "-m",
        "shardopt.mindspore",
        f"--devices={devices}",
        "--diagnostics=json",
    ]
    command += ["--diagnostics-file", "found.json", script, *arguments]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    found = map(json.loads, (folder / "found.json").read_text().splitlines())
    errors = [(e["rule"], (e["file"], e["line"])) for e in found if e["severity"] == "error"]
    assert run.returncode == bool(errors), run.stderr
    return errors, run.stdout


@pytest.mark.parametrize(
    "style, rows, rule",
    [
        ("model", "12", "indivisible"),
        ("shares", "12", None),
        ("wrapper", "12", "indivisible"),
        ("function", "12", "indivisible"),
        ("no-init", "16", "no-mesh"),
    ],
)
def test_the_launcher_stops_a_script_at_its_model(tmp_path, style, rows, rule):
    errors, printed = launch(tmp_path, INPUTS / "train.py", style, rows)
    assert errors == ([(rule, find_mark("rows", "train.py"))] if rule else [])
    assert printed == ("" if style == "wrapper" else "rank 0 helper gives 4.0\n")


@pytest.mark.parametrize(
    "mode, strategy, devices, rules",
    [
        ("auto_parallel", "sound", 8, []),
        ("auto_parallel", "sound", 7, ["device-count"]),
        ("auto_parallel", "faulty", 8, []),
        ("sharding_propagation", "faulty", 8, ["strategy-mismatch"]),
        ("wrapped sharding_propagation", "sound", 8, []),
        ("wrapped sharding_propagation", "faulty", 8, ["strategy-mismatch"]),
        ("data_parallel", "faulty", 7, []),
        ("semi_auto_parallel for 16", "sound", 8, ["world-size"]),
    ],
)
def test_the_launcher_follows_the_scripts_mode(tmp_path, mode, strategy, devices, rules):
    errors, _ = launch(tmp_path, INPUTS / "modes.py", mode, strategy, devices=devices)
    assert sorted({rule for rule, _ in errors}) == rules


def test_a_script_sees_its_groups_and_does_not_pass_without_a_model(tmp_path):
    errors, printed = launch(tmp_path, INPUTS / "groups.py")
    assert printed == "8 4 0 4 3 [0, 2, 4, 6]\n"
    assert errors == [("bad-input", (str(INPUTS / "groups.py"), None))]


def test_the_launcher_finds_a_mistake_in_a_mindformers_model(tmp_path):
    if importlib.util.find_spec("mindformers") is None:
        pytest.skip("needs MindFormers: make test-mindformers")
    assert launch(tmp_path, INPUTS / "train_llama.py")[0] == []
    ((rule, (file, line)),), _ = launch(tmp_path, INPUTS / "train_llama.py", "mistake")
    assert (rule, Path(file).name) == ("strategy-mismatch", "llama_layer.py")
    assert "self.mul(" in Path(file).read_text().splitlines()[line - 1]


def test_the_manuals_example(run_example):
    assert "gate.py:12:16: error: Mul has inputs that disagree" in run_example("gate.py")
