"""Checks a config that is a dict, and makes the edits that a fix spells."""

import ast
import copy
import json
import re
import subprocess
from pathlib import Path

# Where a fix's key goes if the config lacks it. All others go into model_config.
HOMES = {
    "parallel_config": "data_parallel model_parallel pipeline_stage context_parallel "
    "expert_parallel micro_batch_num use_seq_parallel vocab_emb_dp ulysses_degree_in_cp "
    "seq_split_num",
    "parallel": "enable_parallel_optimizer dataset_strategy",
    "parallel.pipeline_config": "pipeline_interleave pipeline_scheduler",
    "runner_config": "batch_size gradient_accumulation_steps",
    "model": "arch.type",
    "model.model_config": "offset",
    "model.": "model_config.pipeline_stage",
    "moe_config": "routing_policy",
    "": "use_legacy use_parallel",
}


def put(config, path, value):
    *sections, key = filter(None, path.split("."))
    for name in sections:
        if not isinstance(config.get(name), dict):
            config[name] = {}
        config = config[name]
    config[key] = copy.deepcopy(value)


def make(settings):
    config = {}
    for path, value in settings.items():
        put(config, path, value)
    return config


def spell(section, indent="", path=()):
    """Yields each line of the YAML, with the path of its key."""
    for key, value in section.items():
        if isinstance(value, dict) and value:
            yield (*path, key), f"{indent}{key}:"
            yield from spell(value, indent + "  ", (*path, key))
        else:
            # YAML 1.1 needs a point in each float.
            text = re.sub(r"(?<![\w.])(\d+)e-", r"\1.0e-", json.dumps(value))
            yield (*path, key), f"{indent}{key}: {text}"


def save(config, path):
    Path(path).write_text("".join(line + "\n" for _, line in spell(config)))
    return path


def check(path, devices, *flags):
    """The errors and warnings, and then the remarks."""
    command = ["shard-opt", path, f"--devices={devices}", "--diagnostics=json", *flags]
    run = subprocess.run(command, capture_output=True, text=True)
    messages = [json.loads(line) for line in run.stderr.splitlines()]
    assert run.returncode == any(m["severity"] == "error" for m in messages), run.stderr
    return sorted(messages, key=lambda m: ["error", "warning", "remark"].index(m["severity"]))


def parse_value(text):
    try:
        return None if text == "null" else ast.literal_eval(re.sub(r"(\w+): ", r'"\1": ', text))
    except (ValueError, SyntaxError):
        return text


def list_edits(text):
    """The keys and values of `a: 1, b: [2, 3] and c: 4`."""
    starts = [
        match
        for match in re.finditer(r"(?:^|, | and )([\w.]+): ", text)
        if text.count("{", 0, match.start()) == text.count("}", 0, match.start())
    ]
    ends = [match.start() for match in starts[1:]] + [len(text)]
    return [(m[1], parse_value(text[m.end() : end])) for m, end in zip(starts, ends, strict=True)]


def apply(config, devices, message, fix):
    """The config and the devices after one of the alternatives in a message's fix."""
    config = copy.deepcopy(config)
    paths = [path for path, _ in spell(config)]
    here = paths[message["line"] - 1]
    if count := re.search(r"(?:^run|,) on (\d+) devices?$", fix):
        devices, fix = int(count[1]), fix[: count.start()]
    if edits := re.fullmatch(r"(?:pad the vocabulary: )?set (.*)", fix):
        for key, value in list_edits(edits[1]):
            known = [home + "." + key for home, keys in HOMES.items() if key in keys.split()]
            given = [".".join(path) for path in (here, *paths) if path[-1] == key]
            order = given + known if here[-1] == key != "offset" else known + given
            put(config, [*order, "model.model_config." + key][0], value)
    elif fix == "write one row for each column":
        rows = config["parallel"]["dataset_strategy"]
        rows[:] = rows[:1] * len(config["train_dataset"]["input_columns"])
    elif fix:
        section = config
        for name in here[:-1]:
            section = section[name]
        value = section.pop(here[-1])
        if name := re.fullmatch(r"(?:rename it to|the nearest known key is) '(\w+)'", fix):
            section[name[1]] = value
        elif home := re.fullmatch(r"move it into (.*)", fix):
            inner = {"model_config": "model.", "pipeline_config": "parallel."}.get(home[1], "")
            put(config, f"{inner}{home[1].replace('the top level', '')}.{here[-1]}", value)
        else:
            assert fix == "remove it", fix
    return config, devices


def apply_edits(config, message):
    """The config after the edits that a message carries as data."""
    config = copy.deepcopy(config)
    for edit in message["edits"]:
        if edit["kind"] == "setting":
            put(config, edit["subject"], parse_value(edit["after"]))
    return config


def list_fixed(config, devices, message):
    """Yields each alternative of the fix, with the config and the devices that result."""
    for fix in (message.get("fix") or "").split("; or "):
        if fix:
            yield fix, *apply(config, devices, message, fix)
