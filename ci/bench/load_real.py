"""The parts of the load benchmark that boot a real vLLM, built for the CPU."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

import baseline
import tomllib
from contenders import ROOT, binary, write_if_changed
from installed_vllm import suite_engines, vllm_command
from load_clients import Load, Result, with_vllm_bench, with_warmcheck
from load_table import Table
from process_usage import RunFailed, measure
from token_server import TOOLS

REPEATS = 3
FIGURES = {
    "output_tokens_per_second": "output tokens a second",
    "first_token_ms": "median first token, ms",
    "next_token_ms": "median for each next token, ms",
}

ENGINE = """
[engines.batch-{size}]
from = "cpu"
command = ["vllm", "serve", "{{model}}", "--host", "{{host}}", "--port", "{{port}}", "{{args}}", "--max-num-seqs", "{size}"]
"""
# Completions have no chat template, so a prompt can be short and most of the time goes to decoding.
CASE = """\
model = {model}
engine = "batch-16"
args = "--enforce-eager --dtype float32 --max-model-len 256"
env = {{ VLLM_CPU_KVCACHE_SPACE = "1", VLLM_HOST_IP = "127.0.0.1", VLLM_ENABLE_V1_MULTIPROCESSING = "0" }}

[[load]]
api = "completions"
concurrency = 16
duration = "15s"
input_tokens = 8
output_tokens = 8
"""
NAMES_A_LOSS = re.compile(r"throughput|tokens?[ /]|latency|slower|ttft|tpot", re.IGNORECASE)


@contextmanager
def serving_smolvlm(model: str) -> Iterator[str]:
    shipped = tomllib.loads((ROOT / "cases/current/json-schema.toml").read_text())
    vllm = Path(vllm_command())
    command = [str(vllm), "serve", model, *shlex.split(shipped["args"])]
    env = shipped["env"] | {"PATH": f"{vllm.parent}:{os.environ['PATH']}"}
    log_path = TOOLS / "agreement.log"
    with log_path.open("w") as log, baseline.launched(command, env, log.fileno()) as (server, url):
        while not baseline.is_healthy(url):
            if server.poll() is not None:
                raise RunFailed(f"vLLM did not boot; see {log_path}")
            time.sleep(baseline.POLL_SECONDS)
        yield url


def agreement(_names: list[str]) -> None:
    """The two take turns on one server, so a drift in its speed reaches both."""
    model = os.environ["SMOLVLM_MODEL"]
    load = Load(4, 16, input_tokens=32, output_tokens=16, model=model, tokenizer=model, warm_ups=4)
    theirs: list[Result] = []
    ours: list[Result] = []
    with serving_smolvlm(model) as url:
        for seed in range(1, REPEATS + 1):
            with tempfile.TemporaryDirectory() as folder:
                theirs.append(with_vllm_bench(url, replace(load, seed=seed), Path(folder)))
                # warmcheck's length includes the chat template, and vLLM's option does not.
                counted = replace(load, input_tokens=round(theirs[-1].input_tokens))
                ours.append(with_warmcheck(url, counted, Path(folder)))
    lengths = f"{counted.input_tokens} tokens in and {load.output_tokens} out"
    title = f"On a real vLLM: {load.streams} streams, {lengths}, the median and range of {REPEATS}"
    table = Table(title, "`vllm bench serve`", "warmcheck", "difference")
    for figure, label in FIGURES.items():
        reference, own = ([getattr(it, figure) for it in side] for side in (theirs, ours))
        difference = median(own) / median(reference) - 1
        spread = (max(reference) - min(reference)) / median(reference)
        cells = [f"{median(it):.1f} ({min(it):.1f} to {max(it):.1f})" for it in (reference, own)]
        target = f"within 10%, or its spread of {spread:.0%}"
        met = abs(difference) <= max(0.1, spread)
        table.row(label, *cells, f"{difference:+.1%}", target=target, met=met)


def compare(old: str, new: str, name: str) -> str:
    """Returns the first line of the verdict. The reports stay in a folder of this name."""
    model, folder = TOOLS / "smollm2", TOOLS / "verdicts"
    engines = suite_engines() + "".join(ENGINE.format(size=size) for size in (16, 1))
    write_if_changed(folder / "cases/warmcheck.toml", engines)
    write_if_changed(folder / "cases/load.toml", CASE.format(model=json.dumps(str(model))))
    shutil.rmtree(folder / name, ignore_errors=True)
    usage = measure([binary(), "compare", old, new, "--out", name], folder)
    # Progress is printed before the verdict.
    verdict = re.search(r"^(NOT SAFE|NOT PROVEN|REVIEW|SAFE)\b.*", usage.output, re.MULTILINE)
    if not verdict:
        raise RunFailed(f"compare exited {usage.exit_code} with no verdict\n{usage.output[-4000:]}")
    return verdict[0]


def verdicts(_names: list[str]) -> None:
    table = Table("`warmcheck compare` on a real vLLM", "first line")
    line = compare("batch-16", "batch-1", "slower")
    met = line.startswith("NOT SAFE") and bool(NAMES_A_LOSS.search(line))
    table.row("`--max-num-seqs` 16 against 1", line, target="NOT SAFE, with the loss", met=met)
    for attempt in range(1, REPEATS + 1):
        line = compare("batch-16", "batch-16", f"itself-{attempt}")
        # NOT PROVEN means that nothing was compared, so it does not count.
        met = line.startswith(("SAFE", "REVIEW"))
        table.row(f"16 against itself, try {attempt}", line, target="SAFE or REVIEW", met=met)
