"""What a pytest suite for vLLM is built on, in the manner of vLLM's own tests.

A module's fixture starts one server and polls /health every half second. The client is urllib,
which imports faster than the openai package that those tests use.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

POLL_SECONDS = 0.5
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def install(folder: str, packages: list[str]) -> None:
    """Makes an environment with the commands that warmcheck uses."""
    subprocess.run(["uv", "venv", "-q", "--no-project", folder], check=True)
    pip = ["uv", "pip", "install", "-q", "--compile-bytecode", "--python", f"{folder}/bin/python"]
    subprocess.run([*pip, *packages], check=True)


@contextmanager
def launched(
    command: list[str], env: dict[str, str], output: int | None = None
) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    """The server's process, and its URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)],
        env=os.environ | env,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        yield process, f"http://127.0.0.1:{port}"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
            process.communicate()


@contextmanager
def serving(command: list[str], env: dict[str, str]) -> Iterator[str]:
    with launched(command, env) as (process, url):
        while not is_healthy(url):
            if process.poll() is not None:
                raise RuntimeError("the server exited unexpectedly")
            time.sleep(POLL_SECONDS)
        yield url


def is_healthy(url: str) -> bool:
    try:
        with LOCAL.open(f"{url}/health"):
            return True
    except OSError:
        return False


def transcribe(url: str, model: str, clip: str) -> float:
    """Checks the answer, and gives the seconds that the request took."""
    boundary = "a-boundary-that-no-clip-holds"
    fields = {
        '"model"': model.encode(),
        '"language"': b"en",
        '"temperature"': b"0",
        '"file"; filename="clip.wav"': Path(clip).read_bytes(),
    }
    head = f"--{boundary}\r\nContent-Disposition: form-data; name="
    parts = [f"{head}{name}\r\n\r\n".encode() + value + b"\r\n" for name, value in fields.items()]
    request = urllib.request.Request(
        f"{url}/v1/audio/transcriptions",
        b"".join(parts) + f"--{boundary}--\r\n".encode(),
        {"Content-Type": f"multipart/form-data; boundary={boundary}"},
    )
    start = time.perf_counter()
    with LOCAL.open(request) as response:
        text = json.load(response)["text"]
    assert "young man" in text.lower(), text
    return time.perf_counter() - start
