"""The first process of warmcheck's Pods. It installs, starts the server, and numbers its output.

Kubernetes drops parts of a log without a word, and holds back a line that has no end yet. So each
piece of output becomes a line `NUMBER KIND TEXT` of its own, where KIND says how the piece ended:
`|` with a line feed, `<` with a carriage return, `+` with neither. After `!` comes an event as JSON.

The arguments are the server's command. WARMCHECK_PLAN holds the rest, as JSON. warmcheck asks its
questions on a port of the Pod's loopback, one a line, and each answer is a line of JSON.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
import pwd
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path
from typing import Any

# Container runtimes split a line at 16 KiB.
PIECE = re.compile(rb"([^\r\n]{0,8000})([\r\n]?)")
KINDS = {b"\n": b"|", b"\r": b"<", b"": b"+"}
# If warmcheck does not ask for the server within this time, it is gone, and the GPUs are given back.
LONGEST_WAIT = 600
UV_ONLY = ("--compile-bytecode", "--index-strategy", "--reinstall-package")
HOME_FOLDERS = (".", ".cache", ".cache/huggingface", ".cache/vllm")
GPU_QUERY = "--query-gpu=name,uuid,memory.total,compute_cap,driver_version"


class Log:
    def __init__(self) -> None:
        self.count = 0

    def write(self, kind: bytes, text: bytes) -> None:
        self.count += 1
        sys.stdout.buffer.write(b"%d %s %s\n" % (self.count, kind, text))

    def output(self, data: bytes) -> None:
        for text, end in PIECE.findall(data):
            if text or end:
                self.write(KINDS[end], text)
        sys.stdout.buffer.flush()

    def event(self, **fields: Any) -> None:
        self.write(b"!", json.dumps(fields).encode())
        sys.stdout.buffer.flush()


class SetupError(Exception):
    """The arguments are the step that failed, and what it printed."""


def run(step: str, command: list[str]) -> str:
    # A pipe would stay open for as long as a process that the command left in the background.
    with open(os.memfd_create("output"), "r+b") as file:
        try:
            ended = subprocess.run(command, stdout=file, stderr=subprocess.STDOUT, check=False)
        except OSError as error:
            raise SetupError(step, str(error)) from error
        file.seek(0)
        output = file.read().decode(errors="replace")
    if ended.returncode != 0:
        raise SetupError(step, output or f"it exited with status {ended.returncode}")
    return output


def give_user_a_name_and_a_home() -> None:
    """torch dies at import without them, and OpenShift's users have neither."""
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = "vllm"
    os.environ["USER"] = os.environ.get("USER") or name
    home = os.path.expanduser("~")
    # On a read-only root, the template may still have mounted caches in the home.
    if not any(os.access(Path(home, inside), os.W_OK) for inside in HOME_FOLDERS):
        with contextlib.suppress(OSError):
            os.environ["HOME"] = tempfile.mkdtemp(prefix="home-")
        # A model may be mounted there for reading only.
        if os.access(models := Path(home, ".cache/huggingface"), os.R_OK):
            os.environ.setdefault("HF_HOME", str(models))


def read_contents(plan: dict[str, Any]) -> dict[str, Any]:
    output = run("looking at the image's Python", plan["probe"])
    contents: dict[str, Any] = json.loads(output[output.index('{"python"') :].splitlines()[0])
    return contents


def install(words: list[str], contents: dict[str, Any]) -> None:
    versions = (re.fullmatch(r"vllm-(.+)\.dist-info", name) for name in contents["names"])
    version = next((found[1] for found in versions if found), None)
    if version is None and any("{installed}" in word for word in words):
        raise SetupError("installing", "the image has no vLLM to add extras to; name it in `wheel`")
    words = [word.replace("{installed}", version or "") for word in words]
    python = contents["python"]
    if shutil.which("uv"):
        command = ["uv", "pip", "install", "--break-system-packages", "--python", python, *words]
    else:
        words = [word for word in words if not word.startswith(UV_ONLY)]
        command = ["env", "PIP_BREAK_SYSTEM_PACKAGES=1", python, "-m", "pip", "install", *words]
    run("installing", command)


def prepare(plan: dict[str, Any]) -> dict[str, Any]:
    """Does all that comes before the server's start, and returns what the Pod then holds."""
    if plan["apt"]:
        run("installing with apt", plan["apt"])
    before = after = read_contents(plan)
    if plan["install"]:
        install(plan["install"], before)
        after = read_contents(plan)
    if plan["download_kernels"]:
        run("downloading kernels", [after["python"], "-c", plan["download_kernels"]])
    for line in plan["setup"]:
        run(f"the setup command `{line}`", ["sh", "-ec", line])
    if plan["model_folder"] and not Path(plan["model_folder"]).exists():
        why = f"{plan['model_folder']} does not exist in the Pod; mount it in the template"
        raise SetupError("finding the model", why)
    gpus = ""
    if plan["has_gpus"]:
        with contextlib.suppress(SetupError):
            gpus = run("", ["nvidia-smi", GPU_QUERY, "--format=csv,noheader,nounits"])
    return {
        "names_before": before["names"],
        "names": after["names"],
        "sources": after["sources"],
        "gpus": gpus,
    }


def cgroup_counters(*files: str) -> dict[str, int]:
    """Reads the first of `files` that exists, since the two versions of cgroups name them apart."""
    for name in files:
        with contextlib.suppress(OSError, ValueError):
            lines = Path("/sys/fs/cgroup", name).read_text().splitlines()
            return {key: int(value) for key, value in map(str.split, lines)}
    return {}


def memory_bytes() -> int | None:
    counters = cgroup_counters("memory.stat", "memory/memory.stat")
    for own, shared in [("anon", "shmem"), ("total_rss", "total_shmem")]:
        if own in counters:
            return counters[own] + counters.get(shared, 0)
    return None


def memory_kills() -> int:
    return cgroup_counters("memory.events", "memory/memory.oom_control").get("oom_kill", 0)


def is_listening(port: int) -> bool:
    """Reads the kernel's table, since some servers log a connection that brings no request."""
    row = re.compile(rf":{port:04X} 0+:0000 0A ")
    for table in ["/proc/net/tcp", "/proc/net/tcp6"]:
        with contextlib.suppress(OSError):
            if row.search(Path(table).read_text()):
                return True
    return False


def downloaded_bytes(repository: str) -> int:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    home = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    hub = os.environ.get("HF_HUB_CACHE") or f"{home}/hub"
    total = 0
    with contextlib.suppress(OSError):
        for blob in Path(hub, repository, "blobs").iterdir():
            total += blob.stat().st_size
    return total


def seconds_since_compiling(plan: dict[str, Any]) -> float | None:
    folders = [os.environ[name] for name in plan["compile_variables"] if name in os.environ]
    for pattern in plan["compile_folders"]:
        folders += glob.glob(os.path.expanduser(pattern))
    times = []
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                with contextlib.suppress(OSError):
                    times.append(Path(parent, name).stat().st_mtime)
    return time.time() - max(times) if times else None


class Supervisor:
    def __init__(self, log: Log, plan: dict[str, Any], contents: dict[str, Any]) -> None:
        self.log = log
        self.plan = plan
        self.contents = contents
        self.server: subprocess.Popen[bytes] | None = None
        self.output, self.input = os.pipe()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.connections: list[socket.socket] = []
        self.is_terminated = False
        self.has_listened = False
        self.earlier_kills = memory_kills()

    def start_server(self) -> str | None:
        """Returns why the server could not be started, if it could not."""
        try:
            self.server = self.server or subprocess.Popen(
                sys.argv[1:], stdout=self.input, stderr=self.input, start_new_session=True
            )
        except OSError as error:
            return f"cannot start {sys.argv[1]} in the Pod: {error.strerror}"
        return None

    def terminate(self, *_: object) -> None:
        self.is_terminated = True
        if self.server is None:
            sys.exit(1)
        self.signal_server(signal.SIGTERM)

    def signal_server(self, number: int) -> None:
        if self.server is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.server.pid, number)

    def copy_output(self) -> None:
        """Logs all that the server has written up to now."""
        waiting = int.from_bytes(
            fcntl.ioctl(self.output, termios.FIONREAD, bytes(4)), sys.byteorder
        )
        if waiting:
            self.log.output(os.read(self.output, waiting))

    def answer(self, question: bytes) -> object:
        if question == b"compiled":
            return seconds_since_compiling(self.plan)
        if question == b"contents":
            return self.contents
        if question == b"start":
            return {"error": self.start_server()}
        self.copy_output()
        self.has_listened = self.has_listened or is_listening(self.plan["port"])
        return {
            "lines": self.log.count,
            "is_terminated": self.is_terminated,
            "has_listened": self.has_listened,
            "memory_bytes": memory_bytes(),
            "downloaded_bytes": downloaded_bytes(self.plan["repository"]),
        }

    def serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            question = connection.recv(100).strip()
            if question:
                connection.sendall(json.dumps(self.answer(question)).encode() + b"\n")
                return
        self.connections.remove(connection)
        connection.close()

    def exit_status(self) -> int | None:
        """Returns the server's status once it has exited. As PID 1, this also reaps orphans."""
        with contextlib.suppress(ChildProcessError):
            while self.server is not None:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    break
                if pid == self.server.pid:
                    was_killed = os.WIFSIGNALED(status)
                    return -os.WTERMSIG(status) if was_killed else os.WEXITSTATUS(status)
        return None

    def run(self) -> int:
        signal.signal(signal.SIGTERM, self.terminate)
        self.log.event(event="prepared", port=self.listener.getsockname()[1])
        deadline = time.monotonic() + LONGEST_WAIT
        while (status := self.exit_status()) is None:
            if self.server is None and time.monotonic() > deadline:
                sys.exit("warmcheck never asked for the server")
            watched: list[Any] = [self.output, self.listener, *self.connections]
            for ready in select.select(watched, [], [], 0.1)[0]:
                if ready is self.listener:
                    self.connections.append(self.listener.accept()[0])
                    self.connections[-1].settimeout(10)
                elif ready in self.connections:
                    self.serve(ready)
            self.copy_output()
        self.signal_server(signal.SIGKILL)
        self.copy_output()
        self.log.event(
            event="exited",
            status=status,
            is_terminated=self.is_terminated,
            is_out_of_memory=memory_kills() > self.earlier_kills,
        )
        return status if status >= 0 else 128 - status


def main() -> int | str:
    # PID 1 ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    log, plan = Log(), json.loads(os.environ.pop("WARMCHECK_PLAN"))
    give_user_a_name_and_a_home()
    try:
        supervisor = Supervisor(log, plan, prepare(plan))
    except SetupError as error:
        # Escaped as JSON, this much still fits one line.
        lines = error.args[1][-2000:].splitlines()[-30:]
        log.event(event="failed", step=error.args[0][:300], output="\n".join(lines))
        return 1
    # reproduce.sh sets this, since no warmcheck will ask.
    if "WARMCHECK_START_AT_ONCE" in os.environ and (why := supervisor.start_server()):
        return why
    return supervisor.run()


if __name__ == "__main__":
    sys.exit(main())
