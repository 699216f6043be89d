"""Runs the selected rows, and prints one line for each and the totals.

A fault is caught only if the verdict is not green, and a changed or worse claim names that fault.
The exit code is 1 if a row is missed.
"""

from __future__ import annotations

import argparse
import itertools
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Any

from rig import Rig, RigError
from rows import ROWS, Row

ROOT = Path(__file__).resolve().parents[2]
GREEN = ("safe", "approved")
MAX_LINE = 240


def judge(row: Row, report: dict[str, Any]) -> tuple[bool, str]:
    """Returns whether the row came out as it must, and the line of the report that shows it."""
    case = report["cases"][0]
    verdict = f"{report['conclusion']}: {case['reason']}"
    is_green = report["conclusion"] in GREEN
    if row.named_by is None:
        return is_green, verdict
    for claim in case["claims"]:
        is_red = claim["outcome"] in ("changed", "worse") and not is_green
        line = f"{claim['name']} | {claim['why']}"
        if is_red and re.search(row.named_by, f"{claim['subject']} {line}"):
            return True, f"{claim['name'].split(':')[0]}: {claim['why']}"
    return False, verdict


def measure(rig: Rig, row: Row) -> bool:
    started = time.monotonic()
    try:
        is_right, evidence = judge(row, rig.compare(row))
        words = ("RED", "passed") if row.named_by is None else ("MISSED", "caught")
        word = words[is_right]
    except RigError as error:
        is_right, word, evidence = False, "ERROR", str(error)
    seconds = time.monotonic() - started
    line = f"{row.name:<7} {word:<6} {seconds:4.0f}s  {row.title} -> {' '.join(evidence.split())}"
    print(line[:MAX_LINE] if is_right else line, flush=True)
    return is_right


def print_totals(results: dict[Row, bool]) -> None:
    for kind in ("injected", "small", "real"):
        # A fault in several sizes counts once, and only if each size comes out as it must.
        faults = {row.fault_number for row in results if row.kind == kind}
        missed = {row.fault_number for row, is_right in results.items() if not is_right} & faults
        if faults:
            in_order = sorted(missed, key=lambda name: int(name[1:]))
            names = f"; missed {', '.join(in_order)}" if missed else ""
            print(f"caught {len(faults - missed)} of {len(faults)} {kind} faults{names}")


def select(names: list[str]) -> list[Row]:
    def is_named(row: Row, name: str) -> bool:
        return name in (row.name, row.fault_number, row.kind)

    for name in names:
        if not any(is_named(row, name) for row in ROWS):
            raise ValueError(f"there is no row {name}; --list shows them")
    return [row for row in ROWS if not names or any(is_named(row, name) for name in names)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/recall/run", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="as i16, or injected, small, real")
    parser.add_argument("--quick", action="store_true", help="run only each row's own probe")
    parser.add_argument("--list", action="store_true", help="list the rows, and run nothing")
    parser.add_argument("--out", type=Path, default=ROOT / ".warmcheck/recall", metavar="DIR")
    options = parser.parse_args()
    try:
        rows = select(options.rows)
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        for row in rows:
            print(f"{row.name:<7} {row.deployment.name:<10} {row.probes:<12} {row.title}")
        return 0
    binary = shutil.which(os.environ.get("WARMCHECK", ROOT / "target/debug/warmcheck"))
    if binary is None:
        parser.error("there is no warmcheck binary; build it, or name it in WARMCHECK")

    # The servers must be stopped after a time-out too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    results = {}
    # Rows that can share a server run one after another.
    rows.sort(key=lambda row: (row.deployment.name, row.engines is not None, row.sides))
    for deployment, group in itertools.groupby(rows, lambda row: row.deployment):
        of_deployment = list(group)
        folder = options.out.resolve() / deployment.name
        with Rig(Path(binary).resolve(), folder, of_deployment, options.quick) as rig:
            results.update({row: measure(rig, row) for row in of_deployment})
    print_totals(results)
    print(f"results: {options.out}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
