"""The command line and the STAND_IN_ variables."""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

RECORDED_VERSION = "0.14.1"


def variable(name: str, default: str = "") -> str:
    return os.environ.get(f"STAND_IN_{name}", default)


def seconds(name: str) -> float:
    return float(variable(name) or 0)


def listed(name: str) -> list[str]:
    return variable(name).replace(",", " ").split()


def has_fault(name: str) -> bool:
    return name in listed("FAULT")


def record(name: str, entry: dict[str, Any]) -> None:
    """Appends to the file that the variable `name` points at, if it is set."""
    if variable(name):
        with open(variable(name), "a", encoding="utf-8") as file:
            file.write(json.dumps({"time": time.time(), **entry}) + "\n")


class Settings:
    def __init__(self, words: list[str]) -> None:
        words = words[1:] if words[:1] == ["serve"] else words
        unknown = [word for word in words if word.split("=")[0] in listed("UNKNOWN_FLAGS")]
        if unknown:
            print("usage: vllm [-h] [-v] {chat,complete,serve,bench} ...", file=sys.stderr)
            print("vllm: error: unrecognized arguments:", *unknown, file=sys.stderr)
            sys.exit(2)

        self.flags: dict[str, list[str]] = {}
        values = self.flags.setdefault("model_tag", [])
        for word in words:
            if word.startswith("--"):
                name, *value = word[2:].split("=", 1)
                values = self.flags[name.replace("-", "_")] = value
            else:
                values.append(word)

        self.model = self.flag("model_tag", self.flag("model", "Qwen/Qwen3-0.6B"))
        self.served_name = self.flag("served_model_name", self.model)
        self.host = self.flag("host", "127.0.0.1")
        self.port = int(self.flag("port", "8000"))
        self.api_key = self.flag("api_key", os.environ.get("VLLM_API_KEY", ""))
        self.version = variable("VERSION", RECORDED_VERSION)

    def flag(self, name: str, default: str) -> str:
        return next(iter(self.flags.get(name, [])), default)

    def non_default_args(self) -> dict[str, Any]:
        """As vLLM logs them, with the key in clear."""
        shown: dict[str, Any] = {
            name: " ".join(given) or True for name, given in self.flags.items()
        }
        shown.update(model=self.model, port=self.port)
        if self.api_key:
            shown["api_key"] = [self.api_key]
        return shown
