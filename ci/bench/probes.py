#!/usr/bin/env python3
"""Times the probes against a stand-in that is paced like an 8B model on an H100."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contenders import STAND_IN, binary

# The answer is longer than any `max_tokens`, so every request takes as long as it may.
CASE = f"""\
model = "m"
engine.command = {json.dumps([sys.executable, "-S", str(STAND_IN)])}

[env]
STAND_IN_SERVES = "/v1/chat/completions,/v1/completions,/tokenize"
STAND_IN_CONTEXT = "32768"
STAND_IN_REQUEST_SECONDS = "0.03"
STAND_IN_TOKEN_SECONDS = "0.01"
STAND_IN_ANSWER = "{" ".join(f"w{it}" for it in range(300))}"
"""


def compare_with_itself(_round: int) -> tuple[bool, int, float]:
    """Returns whether it was SAFE, its boots, and the seconds that the slower side's probes took."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cases").mkdir()
        (folder / "cases/warmcheck.toml").write_text("[variants.same]")
        (folder / "cases/a.toml").write_text(f'{CASE}STAND_IN_RECORD = "{folder}/boots"')
        command = [binary(), "compare", "same", "same", "--out", "out"]
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if ran.returncode != 0:
            print(ran.stdout, file=sys.stderr)
        reports = [json.loads(it.read_text()) for it in folder.glob("out/*/report.json")]
        seconds = max(case["timings"]["probes"] for it in reports for case in it["cases"])
        return ran.returncode == 0, (folder / "boots").read_text().count('"start"'), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=20)
    parser.add_argument("--at-once", type=int, default=2)
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.at_once) as pool:
        safe, boots, seconds = zip(
            *pool.map(compare_with_itself, range(arguments.comparisons)), strict=True
        )
    print(f"SAFE: {sum(safe)} of {len(safe)}")
    print(f"only two boots: {boots.count(2)} of {len(boots)}")
    print(f"the probes of one side, at most: {max(seconds):.0f} s")


if __name__ == "__main__":
    main()
