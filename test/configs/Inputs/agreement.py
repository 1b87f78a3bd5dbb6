"""Usage: agreement.py SHARED_CONFIGS CACHE [PART...] [--seed=N].  MindFormers judges shard-opt.

The parts are `cases`, `mutations` and `search`; see docs/configs.md.
"""

import argparse
import collections
import json
import multiprocessing
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import fixes
import judge
import mutations
import refusals

ROOT = Path(__file__).resolve().parents[3]
MUTATIONS, LEAST_AGREEMENT = 600, 0.95
SIZES = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22}
SIZES |= {"num_attention_heads": 32, "num_key_value_heads": 4, "vocab_size": 32000}
SIZES |= {"max_position_embeddings": 2048, "rms_norm_eps": 1e-06, "rope_theta": 500000.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
HUGGING_FACE = [
    {"model_type": "llama", "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 512}},
    {"model_type": "qwen2", "tie_word_embeddings": True},
    {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
    {"model_type": "qwen3", "head_dim": 128, "torch_dtype": "bfloat16"},
    {"model_type": "qwen3", "head_dim": 128, "dtype": "bfloat16"},
    {"model_type": "qwen3_moe", "num_experts": 8, "num_experts_per_tok": 2},
    {"model_type": "deepseek_v3", "n_routed_experts": 16, "num_nextn_predict_layers": 0},
]

parser = argparse.ArgumentParser()
parser.add_argument("shared", type=lambda path: Path(path).resolve())
parser.add_argument("cache", type=lambda path: Path(path).resolve())
parser.add_argument("parts", nargs="*", default=["cases", "mutations", "search"])
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_intermixed_args()
failures = multiprocessing.Value("i")


def fail(*words):
    failures.value = 1
    print("FAILED:", *words, flush=True)


def judge_all(function, jobs):
    """Uses every core, each in a folder of its own."""
    judge.prepare()
    from mindspore.nn.utils import no_init_parameters

    # Outside a parallel job, MindFormers would spend minutes on filling the weights.
    with (
        no_init_parameters(),
        multiprocessing.Pool(initializer=lambda: os.chdir(tempfile.mkdtemp(dir="."))) as pool,
    ):
        return pool.starmap(function, jobs, chunksize=1)


def ask(path, devices, *sources):
    return judge.ask_once(path, devices, options.cache, sources)


def list_published():
    """Those that 1.8 starts: it has no PanGu, and has its own edition of Qwen3 32B."""
    own = Path(sysconfig.get_path("purelib"), "configs").glob("qwen3*/pretrain*")
    shared = options.shared
    return sorted([*shared.glob("v1.5*"), *shared.glob("*a3b*"), *own])


def compare_model(name, messages, verdict):
    """Both accept it, so they must mean the same model, stages and batch."""
    remark = next(message for message in messages if message["rule"] == "assumed")
    parameters, batch = re.search(r"with ([\d,]+) param.* of (\d+)", remark["message"]).groups()
    ours = {"parameters": int(parameters.replace(",", "")), "batch": int(batch)}
    if stages := re.search(r"the stages hold (\[.*?\])", json.dumps(remark)):
        counts = json.loads(stages[1])
        ours["stages"] = counts if counts[-1] else counts[:-1]
    if "--use_parallel" not in json.dumps(messages) and not ours.items() <= verdict.items():
        fail(name, "is", verdict, "and not", ours)


def judge_case(config, devices, is_built):
    path = fixes.save(config, "job.yaml")
    verdict, messages = ask(path, devices), fixes.check(path, devices)
    if ("refusal" not in verdict) != is_built:
        fail(config, verdict)
    elif is_built and messages[0]["severity"] != "error":
        compare_model(config, messages, verdict)


def judge_cases():
    judged = judge_all(judge_case, refusals.list_cases())
    print(len(judged), "written cases and their fixes were judged", flush=True)


def judge_fixes(name, config, devices, error, counts):
    """With several errors, each first fix is made in turn."""
    for fix, fixed, count in fixes.list_fixed(config, devices, error):
        for _ in range(8):
            first = fixes.check(fixes.save(fixed, "fixed.yaml"), count)[0]
            if first["severity"] != "error" or not first.get("fix"):
                break
            _, fixed, count = next(fixes.list_fixed(fixed, count, first))
        verdict = ask("fixed.yaml", count)
        starts = first["severity"] != "error" and "refusal" not in verdict
        counts["fixes"] += 1
        counts["fixes that start"] += starts
        if not starts:
            fail(name, "after", fix, first["message"], verdict)


def judge_mutation(name, config, devices):
    counts = collections.Counter()
    path = fixes.save(config, "job.yaml")
    verdict, messages = ask(path, devices), fixes.check(path, devices)
    we_refuse, they_refuse = messages[0]["severity"] == "error", "refusal" in verdict
    if we_refuse == they_refuse:
        counts["both refuse" if we_refuse else "both accept"] += 1
    else:
        side = "only we refuse" if we_refuse else "only MindFormers refuses"
        side += ", and we warn" if messages[0]["severity"] == "warning" else ""
        counts[side] += 1
        print(f"{side}: {name}: {verdict.get('refusal', messages[0]['message'])}", flush=True)
    if we_refuse:
        judge_fixes(name, config, devices, messages[0], counts)
    elif not they_refuse:
        compare_model(name, messages, verdict)
    return counts


def judge_mutations():
    jobs = mutations.make_mutations(list_published(), MUTATIONS, options.seed)
    counts = sum(judge_all(judge_mutation, jobs), collections.Counter())
    agreed = counts["both refuse"] + counts["both accept"]
    print(f"{agreed} of {MUTATIONS} mutations agree:", dict(counts), flush=True)
    if agreed < LEAST_AGREEMENT * MUTATIONS:
        fail("too few agree")


def judge_search():
    jobs = [(path, []) for path in [*list_published(), ROOT / "examples/llama_70b.yaml"]]
    for index, keys in enumerate(HUGGING_FACE):
        path = options.cache / f"model{index}/config.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(SIZES | keys))
        jobs.append((path, ["--devices=8", "--global-batch=32"]))
    blocks = started = 0
    for path, flags in jobs:
        command = ["shard-opt", path, "--search=json", "--cluster=ascend-910b", *flags]
        ranking = json.loads(subprocess.check_output(command))
        for choice in ranking["choices"]:
            Path("block.yaml").write_text(choice["config"])
            verdict = ask("block.yaml", ranking["devices"], path)
            wanted = {"parameters": ranking["parameters"], "batch": ranking["global_batch"]}
            blocks += 1
            started += wanted.items() <= verdict.items()
            if not wanted.items() <= verdict.items():
                fail(choice["config"], wanted, verdict)
    print(started, "of", blocks, "blocks start, with the model and the batch of their search")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    for part in options.parts:
        {"cases": judge_cases, "mutations": judge_mutations, "search": judge_search}[part]()
sys.exit(failures.value)
