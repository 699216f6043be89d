"""Writes log lines as vLLM does."""

from __future__ import annotations

import os
import re
import sys
import time

from .settings import RECORDED_VERSION, Settings, variable

RECORDED_MODEL = "openai/whisper-tiny"
READY = "Application startup complete."


def write(text: str) -> None:
    """One write for all of it, so that threads do not mix their lines."""
    if text:
        sys.stdout.buffer.write((text.rstrip("\n") + "\n").encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()


def discard_from_now_on() -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, sys.stdout.fileno())
    os.dup2(nowhere, sys.stderr.fileno())


def from_server(text: str) -> None:
    prefix = f"\x1b[0;36m(APIServer pid={os.getpid()})\x1b[0;0m "
    write("".join(f"{prefix}{line}\n" for line in text.splitlines()))


def log(level: str, source: str, message: str) -> None:
    head = f"{level} {time.strftime('%m-%d %H:%M:%S')} [{source}] "
    from_server("\n".join(head + line for line in message.splitlines()))


def traceback_of(error: Exception) -> str:
    import traceback  # Few starts need it.

    try:
        raise error
    except type(error):
        return traceback.format_exc()


def boot_lines(settings: Settings) -> list[str]:
    """The recorded boot, as if it were this process's."""
    with open(os.path.join(os.path.dirname(__file__), "boot.log"), "rb") as file:
        text = file.read().decode()
    text = re.sub(r"APIServer pid=\d+", f"APIServer pid={os.getpid()}", text)
    text = re.sub(r"\d\d-\d\d \d\d:\d\d:\d\d", time.strftime("%m-%d %H:%M:%S"), text)
    text = re.sub(r"http://127\.0\.0\.1:\d+", f"http://{settings.host}:{settings.port}", text)
    text = text.replace(RECORDED_MODEL, settings.model)
    text = re.sub(r"(?<=non-default args: ).*", lambda _: repr(settings.non_default_args()), text)
    if not settings.version:
        text = re.sub(rf"(?m)^.*{re.escape(RECORDED_VERSION)}.*\n", "", text)
    text = text.replace(RECORDED_VERSION, settings.version)
    for rule in variable("REPLACE").splitlines():
        old, _, new = rule.partition("=>")
        text = text.replace(old, new)
    return text.rstrip("\n").split("\n")
