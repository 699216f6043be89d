"""Compares two healthy builds on five kinds of model, and counts the comparisons that are SAFE.

It is the other half of the measure: a probe that is red for nothing would catch every fault.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from deployments import CHAT, EMBEDDINGS, PICTURES, RERANKER, SPEECH, Deployment

ROOT = Path(__file__).resolve().parents[2]
DEPLOYMENTS = {it.name: it for it in (CHAT, SPEECH, PICTURES, EMBEDDINGS, RERANKER)}


def is_safe(binary: Path, deployment: Deployment, engines: list[str], folder: Path) -> bool:
    folder.mkdir(parents=True)
    (folder / "serve.sh").write_text(deployment.script(folder / "model"))
    command = [str(binary), "compare", *engines, "--import", "serve.sh", "--out", "out"]
    started = time.monotonic()
    with open(folder / "progress.txt", "w") as progress:
        ran = subprocess.run(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=progress, text=True, check=False
        )
    first_line = ran.stdout.partition("\n")[0]
    print(f"{folder.name:<13} {time.monotonic() - started:4.0f}s  {first_line}", flush=True)
    report = folder / "out/report.json"
    return report.exists() and json.loads(report.read_text())["conclusion"] == "safe"


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/recall/run --healthy", description=__doc__)
    parser.add_argument("engines", nargs=2, metavar="VERSION", help="OLD and NEW, as 0.36.0")
    parser.add_argument("--times", type=int, default=3, help="comparisons of each model")
    parser.add_argument("--only", nargs="+", choices=DEPLOYMENTS, default=list(DEPLOYMENTS))
    parser.add_argument("--out", type=Path, default=ROOT / ".warmcheck/healthy", metavar="DIR")
    options = parser.parse_args()
    binary = Path(os.environ.get("WARMCHECK", ROOT / "target/debug/warmcheck")).resolve()
    folder = options.out.resolve() / time.strftime("%Y%m%d-%H%M%S")
    results = [
        is_safe(binary, DEPLOYMENTS[name], options.engines, folder / f"{name}-{number}")
        for number in range(1, options.times + 1)
        for name in options.only
    ]
    print(f"SAFE: {sum(results)} of {len(results)}\nresults: {folder}")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
