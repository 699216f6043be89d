#!/usr/bin/env python3
"""Gives warmcheck an input past each stated limit, under a cap on its memory, and times the refusal."""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from contenders import CLIP, binary

MAX_SECONDS = 1.0
MAX_BYTES = 1_000_000_000
CASE = "model = 'm'\nengine.command = ['false']\n"
SERVE = "vllm serve o/m\n"


@dataclass(frozen=True)
class Limit:
    name: str
    line: str
    # A number stands for a file of one byte more than that many MB.
    files: dict[str, str | int]
    # The refusal must say this.
    says: str


def of_case(name: str, keys: str, says: str, files: dict[str, str | int] | None = None) -> Limit:
    beside = {f"cases/{file}": content for file, content in (files or {}).items()}
    return Limit(name, "run", {"cases/a.toml": CASE + keys, **beside}, says)


def of_file(name: str, keys: str, file: str, megabytes: int) -> Limit:
    return of_case(name, keys, f"{megabytes} MB", {file: megabytes})


def of_import(name: str, file: str, text: str | int, says: str) -> Limit:
    return Limit(name, f"import {file}", {file: text}, says)


def doubling(first: str, line: str, times: int) -> str:
    return first + "".join(line.format(last=it, next=it + 1) for it in range(times))


CHAT = "[[chat]]\nprompt = 'x'\n"
PROMPTS = "[[chat]]\nprompts = 'p.jsonl'"
SUITE: dict[str, str | int] = {"cases/a.toml": CASE + CHAT}
SERVICE = "  s{next}:\n    extends: s{last}\n"
LIMITS = [
    Limit("a case file", "list", {"cases/a.toml": 1}, "1 MB"),
    of_file("warmcheck.toml", "", "warmcheck.toml", 1),
    of_file("a manifest", "[[transcribe]]\nmanifest = 'm.csv'", "m.csv", 256),
    of_case("a transcript", "[[transcribe]]\naudio = 'c.wav'", "4 MB", {"c.wav": CLIP, "c.txt": 4}),
    of_file("a JSON Schema", CHAT + "json_schema = 's.json'", "s.json", 16),
    of_file("a file of tools", CHAT + "tools = 't.json'", "t.json", 16),
    of_file("a snapshot", CHAT, "snapshots/a@cpu.snap", 16),
    of_file("a baseline", CHAT, "snapshots/a@cpu.answers.jsonl", 2048),
    of_file("a file of prompts", PROMPTS, "p.jsonl", 64),
    of_case("100,000 texts", PROMPTS, "100000", {"p.jsonl": '{"prompt": "a"}\n' * 4_000_000}),
    of_file("a replay", "[[load]]\nreplay = 'r.jsonl'", "r.jsonl", 256),
    of_case("64 steps", f"[[load]]\nconcurrency = {list(range(1, 10_000))}", "64"),
    of_case("requests in flight", "[[load]]\nconcurrency = 16385", "16384"),
    of_case("nested variables", f"env.A = '{'${A:-' * 100_000}{'}' * 100_000}'", "32"),
    Limit("a file of pins", "run --pins p.json", SUITE | {"p.json": 16}, "16 MB"),
    Limit("a list of engines", "bisect 1.0 2.0 a --engines e.txt", SUITE | {"e.txt": 1}, "1 MB"),
    Limit(
        "approvals",
        "compare same same",
        SUITE | {"cases/warmcheck.toml": "[variants.same]", "cases/warmcheck-approvals.toml": 16},
        "16 MB",
    ),
    of_import("a file to import", "s.sh", 1, "1 MB"),
    of_import("500 servers", "s.sh", "vllm serve o/m &\n" * 9_000, "500"),
    of_import("YAML's levels", "c.yaml", "services: " + "[" * 400_000 + "]" * 400_000, "32"),
    of_import(
        "YAML's aliases",
        "c.yaml",
        doubling("services:\n  a0: &a0 [x]\n", "  a{next}: &a{next} [*a{last}, *a{last}]\n", 28),
        "alias",
    ),
    of_import(
        "expanded variables",
        "s.sh",
        doubling("A0=word\n", "A{next}=$A{last}$A{last}\n", 60) + "vllm serve $A60",
        "32 MB",
    ),
    of_import("a script's brackets", "s.sh", "(" * 400_000 + SERVE + ")" * 400_000, "32"),
    of_import("a script's blocks", "s.sh", "{ :; }\n" * 100_000 + SERVE, "10000"),
    of_import("a script's levels", "s.sh", "f() { f; }; f\n" + SERVE, "64"),
    of_import(
        "a script's commands",
        "s.sh",
        doubling("f0() { :; }\n", "f{next}() {{ f{last}; f{last}; }}\n", 25) + f"f25\n{SERVE}",
        "50000",
    ),
    of_import(
        "a Dockerfile", "Dockerfile", "FROM vllm/vllm-openai\n" + "ENV A=b\n" * 99_999, "1000"
    ),
    of_import(
        "extends",
        "c.yaml",
        doubling("services:\n  s0:\n    image: vllm/vllm-openai\n", SERVICE, 400),
        "8",
    ),
]


def write(path: Path, content: str | int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if content == CLIP:
        path.symlink_to(CLIP)
    elif isinstance(content, str):
        path.write_text(content)
    else:
        path.touch()
        os.truncate(path, (content << 20) + 1)


def is_refused_in_time(limit: Limit, folder: Path) -> bool:
    for name, content in limit.files.items():
        write(folder / name, content)
    started = time.perf_counter()
    ran = subprocess.run(
        [binary(), *limit.line.split()],
        cwd=folder,
        env=os.environ | {"WARMCHECK_CACHE": str(folder / "cache")},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES)),
        capture_output=True,
        text=True,
        check=False,
    )
    seconds, said = time.perf_counter() - started, ran.stdout + ran.stderr
    is_refused = ran.returncode == 2 and limit.says in said.replace(",", "")
    if not is_refused:
        print(f"exit code {ran.returncode}: {said[:600]}", file=sys.stderr)
    is_met = is_refused and seconds <= MAX_SECONDS
    print(f"| {limit.name} | {seconds:.2f} s | {'yes' if is_met else 'NO'} |", flush=True)
    return is_met


def main() -> int:
    print("| Limit | Refused in | Met |\n|---|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        met = [is_refused_in_time(it, Path(folder, str(at))) for at, it in enumerate(LIMITS)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
