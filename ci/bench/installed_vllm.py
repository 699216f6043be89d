"""Has warmcheck install the suite's `cpu` engine, and finds its `vllm` command."""

from __future__ import annotations

import json
import tempfile
from functools import cache
from pathlib import Path

from contenders import ROOT, binary, write_if_changed
from process_usage import measure
from token_server import compiled

# The launcher runs with the environment on its PATH. It starts the stand-in, so that no model boots.
CASE = """\
engine.from = "cpu"
engine.command = ["sh", "-c", 'command -v vllm > "$0" && exec "$@"', {notes}, {server}, "{{port}}", "0", "0"]
[[request]]
path = "/version"
"""


def suite_engines() -> str:
    """Returns the text of the warmcheck.toml that defines `cpu`."""
    return (ROOT / "cases/warmcheck.toml").read_text()


@cache
def vllm_command() -> str:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        notes = folder / "vllm-path"
        case = CASE.format(
            notes=json.dumps(str(notes)), server=json.dumps(compiled("token_server"))
        )
        write_if_changed(folder / "cases/warmcheck.toml", suite_engines())
        write_if_changed(folder / "cases/find-vllm.toml", case)
        measure([binary(), "run", "--no-locked", "--out", "out"], folder).require_success()
        return notes.read_text().strip()
