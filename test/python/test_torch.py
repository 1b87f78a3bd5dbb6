import inspect
import re
import subprocess

import pytest

import shardopt

np = pytest.importorskip("numpy")
torch = pytest.importorskip("torch", reason="needs PyTorch: make test-torch")
pytest.importorskip("torch_mlir", reason="needs torch-mlir: make test-torch")

MEGATRON = {
    "mesh": {"dp": 2, "mp": 2},
    "inputs": {"x": ["dp", "_"]},
    "parameters": {"up.weight": ["mp", "_"], "up.bias": ["mp"], "down.weight": ["_", "mp"]},
}


class Mlp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(8, 12)
        self.down = torch.nn.Linear(12, 8, bias=False)
        self.register_buffer("scale", torch.ones(8))
        self.register_buffer("offset", torch.arange(8.0), persistent=False)

    def forward(self, x):
        heads = self.up(x).view(-1, 6, 2)
        hidden = heads.softmax(-1).flatten(1)
        return self.down(hidden) * self.scale + self.offset


def get_names(module):
    return re.findall(r'shard\.name = "([^"]*)"', str(module))


def test_a_plan_lowers_it_to_the_same_values(tmp_path):
    module = shardopt.torch.export(Mlp(), torch.zeros(4, 8))
    assert get_names(module) == ["x", "up.weight", "up.bias", "down.weight", "scale"]
    assert shardopt.lower(module, plan=MEGATRON).output.count("shard.all_reduce") == 1
    (tmp_path / "planned.mlir").write_text(shardopt.process(module, plan=MEGATRON).output)
    subprocess.run(["shard-run", tmp_path / "planned.mlir", "--check"], check=True)


def test_errors_point_at_the_models_line():
    module = shardopt.torch.export(Mlp(), torch.zeros(4, 8))
    (error,) = shardopt.verify(module, plan=MEGATRON | {"mesh": {"dp": 2, "mp": 4}}).errors
    assert (error.file, error.line) == (__file__, inspect.getsourcelines(Mlp.forward)[1] + 1)


def test_the_weights_need_no_memory():
    with torch.device("meta"):
        model = torch.nn.Sequential(torch.nn.Linear(1 << 17, 1 << 17), torch.nn.ReLU())
        module = shardopt.torch.export(model, torch.zeros(4, 1 << 17))
    lowered = shardopt.lower(
        module, plan={"mesh": {"mp": 8}, "parameters": {"0.weight": ["mp", "_"]}}
    )
    assert "tensor<16384x131072xf32>" in lowered.output


def test_nested_inputs_tied_weights_and_constants():
    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Linear(4, 4, False), torch.nn.Linear(4, 4, False)
            self.second.weight = self.first.weight

        def forward(self, pair, factor=1, *, mask=None, **rest):
            total = self.first(pair[0]) + self.second(pair[1]) * factor
            return {"total": total * mask + rest["bias"], "cache": None}

    model, x = Tied(), torch.zeros(2, 4)
    weight = model.first.weight
    module = shardopt.torch.export(model, [x, x], 3, mask=x, bias=x)
    assert get_names(module) == ["pair.0", "pair.1", "mask", "bias", "first.weight"]
    assert all(len(re.findall(rf"%arg{n}\b", str(module))) > 1 for n in range(5))
    assert model.second.weight is weight and model.training


def test_what_cannot_be_exported_is_a_located_error():
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(shardopt.ShardOptError, match="cannot export Branching") as caught:
        shardopt.torch.export(Branching(), torch.zeros(2))
    (error,) = caught.value.diagnostics
    assert (error.file, error.line) == (__file__, inspect.getsourcelines(Branching.forward)[1] + 1)


class Applying(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def count_in_own_range(x):
    return torch.histc(x + 1, bins=4)


def test_an_op_that_cannot_be_lowered_is_named_at_its_line(capfd):
    with pytest.raises(shardopt.ShardOptError, match=r"cannot lower aten\.histc") as caught:
        shardopt.torch.export(Applying(count_in_own_range), torch.zeros(8))
    assert caught.value.diagnostics[0].file == __file__
    assert capfd.readouterr().err == ""


def run(module, x, folder):
    """The first result of the exported program."""
    module.save(folder / "model.mlir")
    np.save(folder / "x.npy", x.numpy())
    command = ["shard-run", "model.mlir", "--input=x.npy", "--output=results"]
    subprocess.run(command, cwd=folder, check=True)
    return np.load(folder / "results" / "result0.npy")


def test_a_histogram_has_pytorchs_values(tmp_path):
    model = Applying(lambda x: torch.histc(x, bins=4, min=-1, max=3))
    x = torch.tensor([-2, -1, -0.5, 0, 1.5, 2, 2.5, 3, 3.5])
    assert run(shardopt.torch.export(model, x), x, tmp_path).tolist() == model(x).tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_constants_on_the_meta_device_keep_their_values(dtype):
    model = Applying(
        lambda x: torch.where(x > 0, x, torch.tensor(2.5, device=x.device, dtype=dtype))
    )
    with torch.device("meta"):
        assert "2.500000e+00" in shardopt.torch.export(model, torch.zeros(4, dtype=dtype)).text


def test_what_changes_in_place_follows_the_results():
    module = shardopt.torch.export(torch.nn.BatchNorm1d(3).train(), torch.zeros(8, 3))
    results = re.search(r"-> \((.*)\) \{", module.text)[1]
    assert re.findall(r'tensor<(\w+)>(?: \{shard.name = "(\w+)"\})?', results) == [
        ("8x3xf32", ""),
        ("3xf32", "running_mean"),
        ("3xf32", "running_var"),
        ("i64", "num_batches_tracked"),
    ]
    assert shardopt.verify(module, devices=2)


def test_an_input_that_changes_in_place_is_not_the_first_result(tmp_path):
    model, x = Applying(lambda x: x.mul_(2) + 1), torch.arange(4.0)
    assert run(shardopt.torch.export(model, x), x, tmp_path).tolist() == [1, 3, 5, 7]


def test_a_fused_projection_is_split_by_its_halves(tmp_path):
    class Gated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fused, self.down = torch.nn.Linear(4, 16, False), torch.nn.Linear(8, 4, False)

        def forward(self, x):
            gate, up = self.fused(x).chunk(2, -1)
            return self.down(gate.sigmoid() * up)

    module = shardopt.torch.export(Gated(), torch.zeros(2, 4))
    layouts = {"fused.weight": ["tp", "_"], "down.weight": ["_", "tp"]}
    plan = {"mesh": {"tp": 2}, "parameters": layouts}
    (found,) = shardopt.verify(module, plan=plan).warnings
    assert found.rule == "undeclared-segments" and "[[segments(2), tp], _]" in found.fix

    layouts["fused.weight"] = [["segments(2)", "tp"], "_"]
    assert shardopt.verify(module, plan=plan, werror=True)
    (tmp_path / "planned.mlir").write_text(shardopt.process(module, plan=plan).output)
    subprocess.run(["shard-run", tmp_path / "planned.mlir", "--check"], check=True)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "t5", "qwen3_moe"])
def test_transformers_models_on_the_meta_device(family):
    hf = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "head_dim": 8}
    config = hf.AutoConfig.for_model(family, vocab_size=64, num_key_value_heads=2, **sizes)
    options = {"experts_implementation": "batched_mm"} if family.endswith("moe") else {}
    with torch.device("meta"):
        model = hf.AutoModel.from_config(config, dtype=torch.bfloat16, **options).eval()
        ids = torch.zeros(2, 8, dtype=torch.int64)
        inputs = {"input_ids": ids, "attention_mask": ids, "use_cache": False}
        inputs |= {"decoder_input_ids": ids} if config.is_encoder_decoder else {}
        module = shardopt.torch.export(model, **inputs)
    assert {name for name, _ in model.named_parameters()} <= {*get_names(module)}
    assert shardopt.verify(module, plan={"mesh": {"dp": 2}, "inputs": {"input_ids": ["dp", "_"]}})


def test_the_manuals_example(run_example, tmp_path):
    run_example("mlp.py")
    assert shardopt.verify(tmp_path / "mlp.mlir", devices=4)
