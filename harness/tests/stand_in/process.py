"""The life of the process: boot, serve, stop."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import time

from . import logs
from .server import Server
from .settings import Settings, has_fault, record, seconds, variable

PROGRESS_STEPS = 50


def main() -> None:
    settings = Settings(sys.argv[1:])
    signal.signal(signal.SIGTERM, stop)
    record_life(start_child() if has_fault("child") else None)
    lines = logs.boot_lines(settings)
    ready = next((at for at, line in enumerate(lines) if logs.READY in line), len(lines))
    logs.write("\n".join(lines[: ready // 3]))
    load_model()
    if has_fault("no-start-line"):
        logs.discard_from_now_on()
    logs.write("\n".join(lines[ready // 3 : ready]))
    logs.write(variable("BOOT_LOG"))
    server = Server(settings)
    logs.write("\n".join(lines[ready:]))
    server.serve_forever(poll_interval=0.05)


def start_child() -> int:
    # It ends by itself in the end, so that a failed test leaves nothing behind for good.
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    return os.posix_spawn(sys.executable, command, os.environ)


def record_life(child: int | None) -> None:
    prefixes = ("CUDA_", "VLLM_", "HF_")
    entry = {
        "pid": os.getpid(),
        "child": child,
        "argv": sys.argv[1:],
        "cwd": os.getcwd(),
        "env": {name: value for name, value in os.environ.items() if name.startswith(prefixes)},
    }
    record("RECORD", {"event": "start", **entry})
    atexit.register(record, "RECORD", {"event": "exit", **entry})


def load_model() -> None:
    duration = seconds("BOOT_SECONDS")
    if has_fault("slow-progress"):
        for step in range(PROGRESS_STEPS + 1):
            percent = 100 * step // PROGRESS_STEPS
            bar = f"{percent:3}% Completed | {step}/{PROGRESS_STEPS}"
            print(f"\rLoading safetensors checkpoint shards: {bar}", end="", flush=True)
            time.sleep(duration / PROGRESS_STEPS)
        print(flush=True)
    elif has_fault("builds-kernel"):
        build_kernel(duration)
    else:
        time.sleep(duration)
    if has_fault("no-gpu"):
        logs.from_server(logs.traceback_of(RuntimeError("Failed to infer device type")))
        sys.exit(1)
    if has_fault("crash-at-boot"):
        message = "No available memory for the cache blocks."
        logs.from_server(logs.traceback_of(ValueError(message)))
        sys.exit(1)
    if has_fault("exit-0-at-boot"):
        sys.exit(0)
    while has_fault("hang-at-boot"):
        waiting = "No available shared memory broadcast block found in 60 seconds."
        logs.log("INFO", "shm_broadcast.py:542", waiting)
        time.sleep(0.1)


def build_kernel(duration: float) -> None:
    said = "flashinfer.jit: Building JIT module fused_moe; this can take several minutes."
    logs.write(f"2027-01-02 03:04:05,678 - INFO - core.py:638 - {said}")
    home = os.environ.get("FLASHINFER_WORKSPACE_BASE", os.path.expanduser("~"))
    folder = f"{home}/.cache/flashinfer"
    os.makedirs(folder, exist_ok=True)
    for step in range(PROGRESS_STEPS):
        with open(f"{folder}/{step}.o", "w") as file:
            file.write("code")
        time.sleep(duration / PROGRESS_STEPS)


def stop(_signal: int, _frame: object) -> None:
    logs.write(variable("STOP_LOG"))
    if not has_fault("ignore-sigterm"):
        logs.from_server("INFO:     Shutting down\nINFO:     Application shutdown complete.")
        sys.exit(0)
