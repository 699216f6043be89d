"""Times warmcheck beside a pytest baseline and the floor, and prints a Markdown table.

The floor is the bare server, its request and the settle time. Times are those of whole commands, and
the median of runs in which the three take turns.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest.mock import patch

import fleet
import tomllib
from contenders import (
    CONTENDERS,
    HERE,
    PYTEST,
    ROOT,
    SETTLE_SECONDS,
    Case,
    Outcome,
    Work,
    binary,
    timed,
    with_pytest,
    with_warmcheck,
    write_if_changed,
)

Row = list[str]

COLLECTION = """\
import pathlib, pytest, tomllib

CASES = {it.stem: tomllib.loads(it.read_text()) for it in pathlib.Path("cases").rglob("*.toml")}

@pytest.mark.parametrize("name", CASES)
def test_case(name):
    assert CASES[name]["model"]
"""


def medians(rounds: list[list[float]]) -> list[float]:
    return [median(column) for column in zip(*rounds, strict=True)]


def row(name: str, values: list[float], form: str, target: str = "", met: bool = True) -> Row:
    """`values` end with warmcheck's; a missing floor is left blank."""
    cells = [""] * (3 - len(values)) + [form.format(value) for value in values]
    return [name, *cells, target, ("yes" if met else "NO") if target else ""]


def boot(folder: Path, runs: int) -> Iterator[Row]:
    work = Work([Case({"STAND_IN_BOOT_SECONDS": "1"})], folder)
    seconds = medians([[it(work).seconds for it in CONTENDERS] for _ in range(runs)])
    yield row("a one-second boot and a request", seconds, "{:.2f} s")
    ratios = [it / seconds[0] for it in seconds]
    yield row("the same, over the floor", ratios, "{:.2f}", "at most 1.15", ratios[2] <= 1.15)


def dead(folder: Path, runs: int) -> Iterator[Row]:
    record = folder / "record.jsonl"

    def delay(contender: Callable[[Work], Outcome], run: int) -> float:
        # The deaths are spread over one of the baseline's polling periods.
        env = {
            "STAND_IN_BOOT_SECONDS": str(0.5 + 0.5 * run / runs),
            "STAND_IN_FAULT": "crash-at-boot",
            "STAND_IN_RECORD": str(record),
        }
        ended = contender(Work([Case(env)], folder, exit_code=1)).ended
        return ended - float(json.loads(record.read_text().splitlines()[-1])["time"])

    delays = medians([[delay(it, run) for it in CONTENDERS] for run in range(runs)])
    name = "from a boot's death to the end of the report"
    yield row(name, delays, "{:.3f} s", "under 0.2 s", delays[2] < 0.2)


def schedule(folder: Path, runs: int) -> Iterator[Row]:
    """The floor is the ideal; on the very first night, the mean of schedules blind to durations."""
    found = fleet.measure(folder, runs)
    nights = [
        ("a night", found.ideal, found.later_night, "at most 1.15"),
        ("the very first night", found.blind, found.first_night, ""),
    ]
    for night, best, own, target in nights:
        seconds = [best, found.pytest, own]
        yield row(f"{fleet.CASES} cases on {fleet.GPUS} GPUs, {night}", seconds, "{:.1f} s")
        gains = [found.pytest / it for it in seconds]
        name = "the same, times faster than pytest"
        yield row(name, gains, "{:.1f}", "at least 5", gains[2] >= 5)
        ratios = [it / found.ideal for it in seconds]
        yield row("the same, over the ideal", ratios, "{:.2f}", target, ratios[2] <= 1.15)


def listing(folder: Path, runs: int) -> Iterator[Row]:
    """The floor reads the files; pytest collects one test that is parametrised over them."""
    commands = [
        ["find", "cases", "-type", "f", "-exec", "cat", "{}", "+"],
        [*PYTEST, "--collect-only", "test_cases.py"],
        [binary(), "list"],
    ]
    write_if_changed(folder / "test_cases.py", COLLECTION)

    def measure(cases: int) -> list[float]:
        for number in range(cases):
            case = Case({}, model=f"test/model-{number}", needs_gpu=number % 2 == 0)
            write_if_changed(folder / f"cases/{number // 100}/{number}.toml", case.toml())
        work = Work([], folder)
        return medians([[timed(it, work).seconds for it in commands] for _ in range(runs)])

    small, large = measure(1_000), measure(10_000)
    yield row("listing 1,000 cases", small, "{:.2f} s", "under 0.5 s", small[2] < 0.5)
    yield row("listing 10,000 cases", large, "{:.2f} s")
    ratios = [ten / one for one, ten in zip(small, large, strict=True)]
    yield row("the same, over 1,000", ratios, "{:.1f}", "at most 12", ratios[2] <= 12)


def memory(folder: Path, _runs: int) -> Iterator[Row]:
    noise = "INFO 01-02 03:04:05 [loader.py:1] Loaded a tensor\n" * 2000
    env = {"FAULT": "slow-progress", "BOOT_SECONDS": "3", "BOOT_LOG": noise}
    case = Case({f"STAND_IN_{name}": value for name, value in env.items()})
    work = Work([case], folder, watches_memory=True)
    peaks = [it(work).peak_megabytes for it in (with_pytest, with_warmcheck)]
    yield row(
        "peak memory while watching a server", peaks, "{:.0f} MB", "under 50 MB", peaks[1] < 50
    )


def real(folder: Path, _runs: int) -> Iterator[Row]:
    """Boots differ by more than 2%, so each contender's share is taken within its own."""
    shipped = tomllib.loads((ROOT / "cases/cpu/whisper-tiny.toml").read_text())
    engines = tomllib.loads((ROOT / "cases/warmcheck.toml").read_text())["engines"]
    notes = folder / "observed.json"
    launcher = [sys.executable, "-S", str(HERE / "observer.py"), str(notes), "vllm", "serve"]
    args, engine = shipped["args"].split(), engines[shipped["engine"]]
    case = Case(shipped["env"], launcher, shipped["model"], args, engine=engine)
    # Not timed: it installs, fetches, warms the disk's cache, and shows where vLLM is.
    with_warmcheck(Work([case], folder))
    installed = replace(case, env=case.env | {"PATH": json.loads(notes.read_text())["path"]})
    seconds, shares = [], []
    for contender in CONTENDERS:
        outcome = contender(Work([case if contender is with_warmcheck else installed], folder))
        at = json.loads(notes.read_text())
        own = (at["ready"] - at["start"]) + outcome.request_seconds + (at["end"] - at["stop"])
        if contender is not with_pytest:
            own += SETTLE_SECONDS
        seconds.append(outcome.seconds)
        shares.append(1 - own / outcome.seconds)
    yield row(f"{shipped['model']} on a real vLLM", seconds, "{:.1f} s")
    name = "the same, outside the server's boot, request, settle time and exit"
    yield row(name, shares, "{:.1%}", "under 2%", shares[2] < 0.02)


PARTS = {
    "boot": boot,
    "dead": dead,
    "schedule": schedule,
    "list": listing,
    "memory": memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}, or none")
    parser.add_argument("--real", action="store_true", help="also boot a real vLLM, four times")
    parser.add_argument(
        "--runs", type=int, default=5, help="of each part, but for --real and serial pytest"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*PARTS, "none"}:
        parser.error(f"there is no part {unknown.pop()}")
    if arguments.runs < 1:
        parser.error("--runs is at least 1")
    parts = [part for name, part in PARTS.items() if name in (arguments.parts or PARTS)]
    print("| | floor | pytest | warmcheck | target | met |\n|---|--:|--:|--:|---|---|")
    for part in parts + [real] * arguments.real:
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ):
            os.environ.update(
                PYTHONUNBUFFERED="1",
                VLLM_NO_USAGE_STATS="1",
                WARMCHECK_LOCK_DIR=f"{folder}/locks",
                DOCKER_HOST=f"unix://{folder}/no-docker.sock",
            )
            if part is not real:
                os.environ["WARMCHECK_CACHE"] = f"{folder}/cache"
            for cells in part(Path(folder), arguments.runs):
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
