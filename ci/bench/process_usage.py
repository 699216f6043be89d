"""Runs a command, and measures the CPU time of all its processes and the memory of the first."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PR_SET_CHILD_SUBREAPER = 36
POLL_SECONDS = 0.02
TIME_LIMIT_SECONDS = 3600


class RunFailed(Exception):
    """A command gave no figure. The message's first line is short enough for a table."""


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    peak_megabytes: float
    exit_code: int
    output: str

    def require_success(self) -> Usage:
        if self.exit_code != 0:
            raise RunFailed(f"exited {self.exit_code}\n{self.output[-4000:]}")
        return self


def measure(command: list[str], folder: Path) -> Usage:
    # A worker that outlives its parent becomes our child, so its CPU time is not lost.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            peak_megabytes = watch_memory(child.pid)
        except BaseException:
            # warmcheck stops its servers when it gets this signal.
            os.killpg(child.pid, signal.SIGTERM)
            raise
        cpu_seconds, child.returncode = reap_group(child.pid)
        output.seek(0)
        return Usage(cpu_seconds, peak_megabytes, child.returncode, output.read())


class OwnUsage(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.2f} s, {self.peak_megabytes:.0f} MB"


def measure_own(command: list[str], folder: Path, exit_code: int) -> OwnUsage:
    """Measures the command's own process, without the servers that it starts."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        peak_megabytes = watch_memory(child.pid)
        # Until a process is reaped, its clock can be read, and leaves out its children.
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(child.pid, ctypes.byref(clock))
        cpu_seconds = time.clock_gettime(clock.value)
        if child.wait() != exit_code:
            output.seek(0)
            raise RunFailed(f"{command[1:]} exited {child.returncode}\n{output.read()[-2000:]}")
        return OwnUsage(cpu_seconds, peak_megabytes)


def watch_memory(pid: int) -> float:
    """Waits for the process to end, without reaping it. Returns its peak resident megabytes."""
    peak, deadline = 0.0, time.monotonic() + TIME_LIMIT_SECONDS
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
        if time.monotonic() > deadline:
            raise RunFailed(f"still ran after {TIME_LIMIT_SECONDS} s")
        # What wait4 reports would count this script's memory too, from before the exec.
        with suppress(OSError, IndexError):
            status = Path(f"/proc/{pid}/status").read_text()
            peak = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        time.sleep(POLL_SECONDS)
    return peak


def reap_group(leader: int) -> tuple[float, int]:
    """Ends what the leader left behind. Returns the group's CPU seconds and the leader's exit code."""
    os.killpg(leader, signal.SIGKILL)
    cpu_seconds, exit_code = 0.0, 0
    with suppress(ChildProcessError):
        while True:
            pid, status, usage = os.wait4(-leader, 0)
            cpu_seconds += usage.ru_utime + usage.ru_stime
            if pid == leader:
                exit_code = os.waitstatus_to_exitcode(status)
    return cpu_seconds, exit_code
