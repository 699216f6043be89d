#!/usr/bin/env python3
"""Times each command on a small input and on ten times as much, and prints a Markdown table.

The figures are warmcheck's own CPU time and peak memory, without those of its servers.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from unittest.mock import patch

import log_speed
from contenders import CLIP, HERE, ROOT, STAND_IN, binary, write_if_changed
from fleet import use_stub_gpus
from process_usage import OwnUsage, measure_own

MAX_RATIO = 12
CASES_A_NIGHT = 200
LAUNCHER = [sys.executable, "-S", str(STAND_IN)]
ON_STAND_IN = f"model = 'm'\nengine.command = {json.dumps(LAUNCHER)}\ntimeouts.settle = 0\n"
LONG_ANSWER = f"""\
env.STAND_IN_ANSWER = '{" ".join(f"w{it}" for it in range(64))}'
env.STAND_IN_RUNNER_UP = 'other=2'
"""


@dataclass(frozen=True)
class Step:
    # A step with no name only prepares the next.
    name: str
    line: str
    exit_code: int = 0
    program: str | None = None


Steps = Iterator[Step]


def write_suite(folder: Path, cases: dict[str, str], settings: str = "[variants.same]") -> None:
    for name, text in ({"warmcheck": settings} | cases).items():
        write_if_changed(folder / f"cases/{name}.toml", text)


def nights_and_comparison() -> Steps:
    yield Step("run, the first night", "run --no-locked --out first")
    yield Step("accept", "accept --from first")
    yield Step("run, against its baseline", "run --out night")
    yield Step("compare", "compare same same --out comparison")


def instant_cases(folder: Path, count: int) -> None:
    """Each case has a server of its own, which is ready at once, and all queue for 8 stub GPUs."""
    use_stub_gpus(folder)
    server = folder / "instant_server"
    subprocess.run(["cc", "-o", server, HERE / "instant_server.c"], check=True)
    case = f"""timeouts.settle = 0
engine.command = [{json.dumps(str(server))}, "{{port}}"]
gpu = {{}}
[[request]]
path = "/version"
"""
    write_suite(folder, {f"c{it}": f"env.CASE = {it}\n{case}" for it in range(count)})


def cases(folder: Path, count: int) -> Steps:
    instant_cases(folder, count)
    yield Step("list", "list")
    yield Step("prepare", "prepare")
    yield from itertools.islice(nights_and_comparison(), 3)
    # These servers have no model, so nothing is proven.
    yield Step("compare", "compare same same --out comparison", 3)
    os.environ["WARMCHECK_SUITE"] = "cases"
    yield Step("cargo test, a debug build", "", program=trials_program())
    yield Step("clean", "clean")


def trials_program() -> str:
    build = ["cargo", "test", "--quiet", "--no-run", "--message-format=json"]
    built = subprocess.run(build, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    programs = (json.loads(line).get("executable") or "" for line in built.stdout.splitlines())
    return next(it for it in programs if Path(it).name.startswith("cases-"))


def nights(folder: Path, count: int) -> Steps:
    instant_cases(folder, CASES_A_NIGHT)
    yield Step("", "run --no-locked --out run")
    report = json.loads((folder / "run/report.json").read_text())
    for night in range(count):
        started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=night)
        report |= {"id": str(night), "started": started.isoformat()}
        write_if_changed(folder / f"nights/{night}/report.json", json.dumps(report))
    yield Step("report", "report nights --out merged")


def approvals(folder: Path, count: int) -> Steps:
    """Each case is a copy of one real result, with a new warning to approve."""
    warns = "[variants.warns]\nenv.STAND_IN_BOOT_LOG = 'WARNING 01-02 03:04:05 [a.py:1] Slow'"
    write_suite(folder, {"a": f"{ON_STAND_IN}[[chat]]\nprompt = 'x'"}, f"[variants.same]\n{warns}")
    yield Step("", "compare same warns --out one", 1)
    for side in folder.glob("one/*/report.json"):
        report = json.loads(side.read_text())
        report["cases"] = [report["cases"][0] | {"name": f"c{it}"} for it in range(count)]
        side.write_text(json.dumps(report))
    yield Step("compare, two stored runs", "compare one/old one/new --out all", 1)
    yield Step("approve", "approve all --why fine --by bench --out ticket")
    yield Step("report", "report all --out merged")


def texts(check: str) -> Callable[[Path, int], Steps]:
    def steps(folder: Path, count: int) -> Steps:
        noise = "env.STAND_IN_VECTOR_NOISE = 0.001\n"
        write_suite(folder, {"a": f"{ON_STAND_IN}{LONG_ANSWER}{noise}{check} = 'texts.txt'"})
        lines = "".join(f"Text number {it}\n" for it in range(count))
        write_if_changed(folder / "cases/texts.txt", lines)
        yield from nights_and_comparison()

    return steps


def clips(folder: Path, count: int) -> Steps:
    check = "[[transcribe]]\nmanifest = 'clips.csv'\nlanguage = 'en'\nconcurrency = 8"
    write_suite(folder, {"a": ON_STAND_IN + check})
    write_if_changed(folder / "cases/clips.csv", "audio\n" + f"{CLIP}\n" * count)
    yield Step("run", "run --no-locked")


def replay(folder: Path, count: int) -> Steps:
    """Twenty cases name the one file."""
    check = f"[[load]]\nreplay = 'traffic.jsonl'\nconcurrency = 4\nrequests = {count // 20}"
    write_suite(folder, {f"c{it:02}": ON_STAND_IN + check for it in range(20)})
    rows = (json.dumps({"prompt": f"{it} " + "word " * 100}) + "\n" for it in range(count))
    write_if_changed(folder / "cases/traffic.jsonl", "".join(rows))
    yield Step("list", "list")
    yield Step("run", "run c00 --no-locked")


def probed(folder: Path, count: int) -> Steps:
    write_suite(folder, {f"c{it}": f"{ON_STAND_IN}env.CASE = {it}" for it in range(count)})
    yield Step("run", "run --no-locked --jobs 4 --probes prompt,stream,accepted,vectors,pictures")


def builds(folder: Path, count: int) -> Steps:
    def engine(number: int) -> str:
        fault = "crash-at-boot" if number > count // 3 else ""
        command = ["env", f"STAND_IN_FAULT={fault}", f"BUILD={number}", *LAUNCHER]
        return f"[engines.e{number}]\ncommand = {json.dumps(command)}\n"

    settings = "".join(map(engine, range(count)))
    write_suite(folder, {"a": f"{ON_STAND_IN}[[chat]]\nprompt = 'x'"}, settings)
    between = ",".join(f"e{it}" for it in range(1, count - 1))
    yield Step("bisect", f"bisect e0 e{count - 1} a --engines {between}")


def servers(folder: Path, count: int) -> Steps:
    lines = (f"vllm serve o/m --seed {it} --port {8000 + it} &\n" for it in range(count))
    write_if_changed(folder / "serve.sh", "".join(lines))
    yield Step("import", "import serve.sh")
    yield Step("import --check", "import --check")


def log(folder: Path, megabytes: int) -> Steps:
    log_speed.write_log(folder / "server.log", log_speed.serving(), megabytes)
    yield Step("explain", "explain server.log")


# Each input has its smaller size.
INPUTS: dict[str, tuple[Callable[[Path, int], Steps], int]] = {
    "cases": (cases, 100),
    "nights": (nights, 50),
    "approvals": (approvals, 100),
    "prompts": (texts("[[chat]]\nprompts"), 1_000),
    "vectors": (texts("[[embed]]\ninputs"), 1_000),
    "clips": (clips, 100),
    "replayed-rows": (replay, 10_000),
    "probed-cases": (probed, 2),
    "builds": (builds, 10),
    "servers": (servers, 50),
    "MB-of-log": (log, 30),
}


def measure(steps: Callable[[Path, int], Steps], size: int) -> dict[str, OwnUsage]:
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ):
        os.environ.update(
            WARMCHECK_CACHE=f"{name}/cache",
            WARMCHECK_LOCK_DIR=f"{name}/locks",
            WARMCHECK_PROBES="none",
            DOCKER_HOST=f"unix://{name}/no-docker.sock",
            KUBECONFIG=f"{name}/no-kubeconfig",
        )
        found = {}
        for step in steps(Path(name), size):
            command = [step.program or binary(), *step.line.split()]
            found[step.name] = measure_own(command, Path(name), step.exit_code)
        found.pop("", None)
        return found


def typical(runs: list[dict[str, OwnUsage]], step: str) -> OwnUsage:
    seconds, megabytes = (median(it) for it in zip(*(run[step] for run in runs), strict=True))
    return OwnUsage(seconds, megabytes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help=f"of {', '.join(INPUTS)}")
    parser.add_argument("--runs", type=int, default=1, help="the median is reported")
    arguments = parser.parse_args()
    if unknown := set(arguments.inputs) - set(INPUTS):
        parser.error(f"there is no input {unknown.pop()}")
    print("| Input | Command | Small | Ten times as much | Ratio |\n|---|---|--:|--:|--:|")
    ratios = []
    for name in arguments.inputs or INPUTS:
        steps, size = INPUTS[name]
        sizes = [[measure(steps, it) for _ in range(arguments.runs)] for it in (size, 10 * size)]
        for step in sizes[0][0]:
            small, large = (typical(runs, step) for runs in sizes)
            ratios.append(large.cpu_seconds / small.cpu_seconds)
            what = f"{size:,} {name.replace('-', ' ')}"
            print(f"| {what} | {step} | {small} | {large} | {ratios[-1]:.1f} |", flush=True)
    return int(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
