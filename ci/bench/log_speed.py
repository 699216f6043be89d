#!/usr/bin/env python3
"""Times `warmcheck explain --json` on generated logs, and prints a Markdown table.

WARMCHECK_BINARY=target/release/warmcheck ci/bench/log_speed.py [--megabytes 300]
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

MEGABYTE = 1_000_000
TAG = "\x1b[0;36m(APIServer pid=4242)\x1b[0;0m "
PACKAGES = "/usr/local/lib/python3.12/dist-packages"


def logged(level: str, origin: str, text: str, number: int = 0) -> str:
    clock = f"{number // 3600 % 24:02}:{number // 60 % 60:02}:{number % 60:02}"
    return "".join(f"{TAG}{level} 01-02 {clock} [{origin}] {line}\n" for line in text.split("\n"))


def traceback(exception: str) -> str:
    frames = "".join(
        f'  File "{PACKAGES}/vllm/entrypoints/openai/serving.py", line {100 + depth}, in step\n'
        f"    result = await self.step_{depth}(request, *args, **kwargs)\n"
        f"             {'^' * 46}\n"
        for depth in range(12)
    )
    return f"Traceback (most recent call last):\n{frames}{exception}"


def failed_request(number: int) -> str:
    error = traceback(f"ValueError: request cmpl-{number:032x} has too many images")
    text = f"Error in preprocessing prompt inputs\n{error}"
    return logged("ERROR", "serving_chat.py:251", text, number)


def serving() -> Iterator[str]:
    """A busy server: requests, statistics, and now and then a warning or a failed request."""
    chance = random.Random(0)
    for number in itertools.count():
        request = f"chatcmpl-{chance.getrandbits(128):032x}"
        yield logged("INFO", "async_llm.py:228", f"Added request {request}.", number)
        client = f"10.0.0.{number % 200}:{30000 + number % 30000}"
        yield f'{TAG}INFO:     {client} - "POST /v1/chat/completions HTTP/1.1" 200 OK\n'
        if number % 10 == 0:
            rate = chance.random() * 4000
            text = f"Engine 000: Avg prompt throughput: {rate:.1f} tokens/s, Running: 8 reqs"
            yield logged("INFO", "loggers.py:248", text, number)
        if number % 50 == 0:
            yield logged("WARNING", "core.py:9", f"Request {request} was preempted", number)
        if number % 500 == 0:
            yield failed_request(number)


def collected() -> Iterator[str]:
    for text in serving():
        for line in text.splitlines(keepends=True):
            yield f"vllm-1  | 2026-01-02T03:04:05.678901234Z {line}"


def tracebacks() -> Iterator[str]:
    return map(failed_request, itertools.count())


def distinct_warnings() -> Iterator[str]:
    for number in itertools.count():
        text = f"Kernel number {number} has no tuned configuration, so it may be slow"
        yield logged("WARNING", "kernels.py:77", text, number)


def one_line() -> Iterator[str]:
    return itertools.repeat("x" * 4096)


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    peak_megabytes: float


def write_log(path: Path, body: Iterator[str], megabytes: int) -> None:
    """A boot, then `body` up to the size, then a death that the reader must find."""
    with path.open("w") as log:
        log.write(logged("INFO", "api_server.py:1", "vLLM API server version 0.14.1"))
        log.write(f"{TAG}INFO:     Application startup complete.\n")
        size = 0
        while size < megabytes * MEGABYTE:
            size += log.write(next(body))
        death = f"EngineCore encountered a fatal error.\n{traceback('KeyError: 7')}"
        log.write("\n" + logged("ERROR", "core.py:868", death))


def explain(binary: str, path: Path) -> Timing:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen([binary, "explain", "--json", path], stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        cause = None if child.returncode else json.load(output)["root_cause"]
    if not cause or cause["exception"] != "KeyError":
        raise SystemExit(f"{binary} did not find the death at the end of the log")
    return Timing(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MEGABYTE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=300)
    parser.add_argument("--runs", type=int, default=3, help="the quickest is reported")
    arguments = parser.parse_args()
    binary = os.environ.get("WARMCHECK_BINARY", "warmcheck")
    full: int = arguments.megabytes
    logs: list[tuple[str, Callable[[], Iterator[str]], int]] = [
        ("a busy server", serving, full // 10),
        ("a busy server", serving, full // 3),
        ("a busy server", serving, full),
        ("the same, from compose with times", collected, full),
        ("only tracebacks", tracebacks, full),
        ("only warnings, all distinct", distinct_warnings, full),
        ("one line", one_line, full),
    ]
    print("| log | MB | wall s | CPU s | MB per wall s | MB per CPU s | peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "server.log")
        for name, body, megabytes in logs:
            write_log(path, body(), megabytes)
            timings = [explain(binary, path) for _ in range(arguments.runs)]
            wall, cpu = min(t.wall for t in timings), min(t.cpu for t in timings)
            peak = max(timing.peak_megabytes for timing in timings)
            print(
                f"| {name} | {megabytes} | {wall:.2f} | {cpu:.2f} | {megabytes / wall:.0f} "
                f"| {megabytes / cpu:.0f} | {peak:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
