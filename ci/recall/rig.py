"""Imports one deployment as a case, and has warmcheck compare it with and without each fault."""

from __future__ import annotations

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import served
from rows import HEALTHY, Row, Sides

HERE = Path(__file__).resolve().parent
# The engines are those of the project's own cases, so that both use the same builds.
ENGINES = HERE.parents[1] / "cases/warmcheck.toml"
NEW_FASTAPI = """
[engines.new-fastapi]
from = "cpu"
wheel = "vllm==0.14.1"
install = ["fastapi==0.137.0"]
as_of = "2026-06-15"
"""


class RigError(Exception):
    """A row could not be tried, which says nothing about its fault."""


class Rig:
    def __init__(self, binary: Path, folder: Path, rows: list[Row], is_quick: bool) -> None:
        self.binary, self.folder, self.rows, self.is_quick = binary, folder, rows, is_quick
        self.deployment = rows[0].deployment
        self.arguments = self.deployment.arguments(folder / "model")
        self.vllm_path = folder / "vllm-path"
        self.shared: served.SharedServer | None = None
        self.stored: dict[tuple[str, str], Path] = {}
        self.compared: dict[tuple[str, str], dict[str, Any]] = {}

    def __enter__(self) -> Rig:
        shutil.rmtree(self.folder / "cases", ignore_errors=True)
        (self.folder / "cases").mkdir(parents=True)
        (self.folder / served.ADDRESS).unlink(missing_ok=True)
        served.install_plugin(self.folder)
        self.write_settings("all")
        (self.folder / "serve.sh").write_text(self.deployment.script(self.folder / "model"))
        if self.warmcheck("import", "import", "serve.sh", "--engine", "cpu", "--no-gpu") != 0:
            raise RigError(f"the import failed; see {self.folder / 'import.txt'}")
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_sharing()

    def compare(self, row: Row) -> dict[str, Any]:
        """Returns the report of the row's comparison."""
        probes = self.probes_for([row])
        if row.engines:
            self.stop_sharing()
            old, new = (str(self.run_of_release(engine)) for engine in row.engines)
            return self.report(row.name, "compare", old, new)
        if (row.fault, probes) in self.compared:
            return self.compared[row.fault, probes]
        if row.sides <= Sides.TIMED:
            self.start_sharing()
        elif self.shared:
            # The running server gives each of these its healthy side, which saves a boot.
            for later in self.rows:
                if later.sides == Sides.NEW_BOOTS:
                    self.stored_run(HEALTHY, self.probes_for([later]))
            self.stop_sharing()
        is_stored = row.sides in (Sides.SHARED, Sides.NEW_BOOTS)
        old = str(self.stored_run(HEALTHY, probes)) if is_stored else HEALTHY
        self.write_settings(probes)
        report = self.report(row.name, "compare", old, row.fault, "--probes", probes)
        self.compared[row.fault, probes] = report
        return report

    def probes_for(self, rows: list[Row]) -> str:
        return ",".join(sorted({row.probes for row in rows})) if self.is_quick else "all"

    def run_of_release(self, engine: str) -> Path:
        """Boots a release once, for all the rows that name it."""
        rows = [row for row in self.rows if engine in (row.engines or ())]
        return self.stored_run(engine, self.probes_for(rows))

    def stored_run(self, engine: str, probes: str) -> Path:
        if (engine, probes) not in self.stored:
            name = f"{engine}-{probes}"
            self.write_settings(probes)
            # With --locked nothing is written to the suite, so no run is another's baseline.
            self.report(name, "run", "--locked", "--engine", engine, "--probes", probes)
            self.stored[engine, probes] = self.folder / name
        return self.stored[engine, probes]

    def start_sharing(self) -> None:
        if self.shared and self.shared.is_alive():
            return
        self.stop_sharing()
        # Only warmcheck knows where the engine is installed. It builds it now, if it must.
        self.vllm_path.write_text("")
        self.report("locate", "run", "--locked", "--engine", "locate")
        vllm = self.vllm_path.read_text().strip()
        if not vllm:
            raise RigError(f"vLLM could not be installed; see {self.folder / 'locate.txt'}")
        self.shared = served.SharedServer(self.folder, Path(vllm), self.arguments)
        if not self.shared.wait_until_ready():
            raise RigError(f"the healthy server did not boot; see {self.folder / served.LOG}")

    def stop_sharing(self) -> None:
        if self.shared:
            self.shared.stop()
        self.shared = None

    def write_settings(self, probes: str) -> None:
        """Writes warmcheck.toml. The imported case itself is never touched."""
        launchers = {"locate": ["sh", "-c", 'command -v vllm > "$0"', str(self.vllm_path)]}
        for fault in (HEALTHY, *(row.fault for row in self.rows)):
            launchers[fault] = ["python3", str(HERE / "front.py"), str(self.folder), fault]
        text = ENGINES.read_text() + NEW_FASTAPI
        for name, command in launchers.items():
            text += f'\n[engines."{name}"]\nfrom = "cpu"\ncommand = {json.dumps(command)}\n'
        if probes != "all":
            text += f'\n[defaults]\ntimeouts = {{ probes = "{self.deployment.quick_budget}" }}\n'
        (self.folder / "cases/warmcheck.toml").write_text(text)

    def report(self, name: str, *words: str) -> dict[str, Any]:
        results = self.folder / name
        shutil.rmtree(results, ignore_errors=True)
        self.warmcheck(name, *words, "--out", str(results))
        try:
            report: dict[str, Any] = json.loads((results / "report.json").read_text())
        except FileNotFoundError:
            raise RigError(f"warmcheck wrote no report; see {results}.txt") from None
        return report

    def warmcheck(self, name: str, *words: str) -> int:
        command = [str(self.binary), *words, "--suite", "cases"]
        with open(self.folder / f"{name}.txt", "w") as output:
            return subprocess.call(command, cwd=self.folder, stdout=output, stderr=output)
