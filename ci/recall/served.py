"""Starts the real vLLM that stands behind the proxy, with the plugin of engine_faults.py."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from deployments import VARIABLES

# These are in a deployment's folder. `ADDRESS` exists only while a shared server is running.
ADDRESS = "shared.json"
LOG = "shared.log"
SWITCH = "fault"
PLUGIN = "plugin"
BOOT_SECONDS = 900


def install_plugin(folder: Path) -> None:
    """vLLM finds a plugin on PYTHONPATH too, so the engine's environment stays as it is."""
    metadata = folder / PLUGIN / "engine_faults-1.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: engine-faults\nVersion: 1\n")
    entry = "[vllm.general_plugins]\nengine_faults = engine_faults:register\n"
    (metadata / "entry_points.txt").write_text(entry)
    shutil.copy(Path(__file__).with_name("engine_faults.py"), folder / PLUGIN)


def variables(folder: Path) -> dict[str, str]:
    return {
        **os.environ,
        **VARIABLES,
        "PYTHONPATH": str(folder / PLUGIN),
        "PYTHONUNBUFFERED": "1",
        "RECALL_SWITCH": str(folder / SWITCH),
        # This adds the routes that empty the caches.
        "VLLM_SERVER_DEV_MODE": "1",
    }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def command(vllm: str, arguments: list[str], port: int) -> list[str]:
    return [vllm, "serve", *arguments, "--host", "127.0.0.1", "--port", str(port)]


class SharedServer:
    """A server that outlives many comparisons, since a boot takes longer than most probes."""

    def __init__(self, folder: Path, vllm: Path, arguments: list[str]) -> None:
        self.folder, self.port = folder, free_port()
        (folder / SWITCH).write_text("")
        path = f"{vllm.parent}{os.pathsep}{os.environ['PATH']}"
        with open(folder / LOG, "w") as log:
            self.process = subprocess.Popen(
                command(str(vllm), arguments, self.port),
                env={**variables(folder), "PATH": path},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def is_healthy(self) -> bool:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 5)) as server:
            try:
                server.request("GET", "/health")
                return server.getresponse().status == 200
            except OSError:
                return False

    def wait_until_ready(self) -> bool:
        deadline = time.monotonic() + BOOT_SECONDS
        while not self.is_healthy():
            if not self.is_alive() or time.monotonic() > deadline:
                self.stop()
                return False
            time.sleep(0.5)
        boot_bytes = (self.folder / LOG).stat().st_size
        address = {"port": self.port, "pid": self.process.pid, "boot_bytes": boot_bytes}
        (self.folder / ADDRESS).write_text(json.dumps(address))
        return True

    def stop(self) -> None:
        (self.folder / ADDRESS).unlink(missing_ok=True)
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
