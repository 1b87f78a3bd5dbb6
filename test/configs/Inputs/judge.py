"""Usage: judge.py DEVICES CONFIG...  Asks MindFormers 1.8 whether a training job starts.

Its own trainer runs up to the optimizer: the loader, the context, the checks and the model's
constructors. Nothing is compiled. Three things are stood in for: the cluster, the dataset, and each
layer that is built as the one before it was.
"""

import collections
import contextlib
import functools
import hashlib
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock


class Started(BaseException):
    """Leaves the trainer once the model is built."""


@functools.cache
def prepare():
    os.environ.update(GLOG_v="4", LOCAL_DEFAULT_PATH=tempfile.mkdtemp(), OMP_NUM_THREADS="1")
    import mindformers  # noqa: F401


def stand_in_for_cluster(devices):
    import mindspore

    answers = {
        "get_group_size": devices,
        "get_rank": 0,
        "get_local_rank": 0,
        "_is_initialized": True,
    }
    for name, module in list(sys.modules.items()):
        if name.startswith(("mindformers", "mindspore.communication")):
            for function, answer in answers.items():
                if function in vars(module):
                    setattr(module, function, lambda *_, answer=answer, **__: answer)
            if "create_group" in vars(module):
                module.create_group = mock.Mock()
    sys.modules["mindformers.core.context.parallel"].init = mock.Mock()
    mindspore.runtime.set_cpu_affinity = mock.Mock()


def build_each_kind_of_layer_once():
    """Returns a list that will hold each layer's cell, and the cell that was really built."""
    from mindformers.models.llama import llama
    from mindformers.parallel_core.training_graph.transformer import transformer_block
    from mindspore import nn

    built, layers = {}, []

    def wrap(module, name, get_kind):
        build = getattr(module, name)

        def build_once(*args, **kwargs):
            kind = get_kind(*args, **kwargs)
            if kind is None:
                return build(*args, **kwargs)
            cell = nn.Cell() if kind in built else built.setdefault(kind, build(*args, **kwargs))
            layers.append((cell, built[kind]))
            return cell

        setattr(module, name, build_once)

    for name in "LLamaDecodeLayer", "LLamaDecodeLayerInterleave":
        wrap(llama, name, lambda *_, **__: "llama")
    wrap(
        transformer_block,
        "build_module",
        lambda spec, *_, **kwargs: id(spec) if "layer_number" in kwargs else None,
    )
    return layers


def start(path, devices):
    from mindformers import MindFormerConfig, build_context
    from mindformers.core.parallel_config import build_parallel_config
    from mindformers.trainer import base_trainer

    stand_in_for_cluster(devices)
    layers = build_each_kind_of_layer_once()
    config = MindFormerConfig(path)
    config.context = MindFormerConfig(mode=0, device_target="CPU")
    build_context(config)
    build_parallel_config(config)
    # The trainer looks up this machine's address, to log it.
    base_trainer.socket = mock.Mock()
    trainer = base_trainer.BaseTrainer("text_generation", "common")
    trainer.create_train_dataset = mock.Mock(return_value=mock.Mock(get_dataset_size=lambda: 64))
    trainer._train_dataset_postprocess = lambda dataset, _: dataset
    trainer.count_parameters = mock.Mock(side_effect=Started)
    config.load_checkpoint = ""
    config.model.model_config.checkpoint_name_or_path = None
    with contextlib.suppress(Started):
        trainer.training_process(config, is_full_config=True)

    def count(cell):
        return sum(parameter.size for parameter in cell.trainable_params())

    repeated = sum(count(real) for cell, real in layers if cell is not real)
    stages = collections.Counter(cell.pipeline_stage for cell, _ in layers)
    return {
        "parameters": int(count(trainer.real_model) + repeated),
        "stages": [stages[stage] for stage in range(max(stages, default=0) + 1)],
        "batch": trainer.global_batch_size,
    }


def ask(path, devices):
    """Either `refusal`, or what was built. A child does the work, since MindFormers keeps state."""
    prepare()
    reading, writing = os.pipe()
    if os.fork() == 0:
        for stream in 1, 2:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        try:
            path = os.path.abspath(path)
            verdict = start(path, devices)
        except Exception as error:
            frame = traceback.extract_tb((error.__context__ or error).__traceback__)[-1]
            text = " ".join(str(error).split())[:400]
            verdict = {"refusal": f"{type(error).__name__}: {text} (in {frame.name})"}
        os.write(writing, json.dumps(verdict).encode())
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        verdict = pipe.read()
    os.wait()
    return json.loads(verdict)


def ask_once(path, devices, cache, sources=()):
    """Like `ask`, and keeps the verdict in the folder `cache`. The config builds on `sources`."""
    key = "".join(Path(file).read_text() for file in (__file__, path, *sources)) + str(devices)
    entry = Path(cache, hashlib.sha256(key.encode()).hexdigest())
    if not entry.exists():
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_text(json.dumps(ask(path, devices)))
    return json.loads(entry.read_text())


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(name, ask(name, int(sys.argv[1])), flush=True)
