"""What the pretended model hears, sees and says."""

from __future__ import annotations

import base64
import io
import itertools
import json
import os
import random
import re
import struct
import wave
import zlib
from typing import Any

from .settings import has_fault, variable

# The samples of each clip in audio-samples: their length in bytes, and the CRC-32 of all but
# their last bytes, which a load varies.
VARIED_BYTES = 128
CLIPS = {
    (227200, 0x09A25014): (
        "And Mr. John Dashwood had then leisure to consider how much there might be "
        "prudently in his power to do for them."
    ),
    (95680, 0xDC33CB41): ("He was not an ill-disposed young man."),
    (169600, 0xD462FCBE): (
        "Unless to be rather cold-hearted and rather selfish is to be ill-disposed."
    ),
    (193600, 0xF5E12AB2): (
        "Had he married a more a amiable woman, he might have been made still more "
        "respectable than he was."
    ),
    (105280, 0x1BFC9D8B): ("He might even have been made amiable himself."),
}
# What whisper-tiny makes of silence.
NO_SPEECH = " you"
TURNS = itertools.count()


class Refusal(Exception):
    def __init__(self, status: int, kind: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": status}}


def spoilt(answer: str) -> str:
    if has_fault("empty"):
        return ""
    if has_fault("loop"):
        return answer + " and so on" * 40
    if has_fault("garbage"):
        return answer + " \ufffd\ufffd"
    if variable("ANSWERS"):
        answers = variable("ANSWERS").split("|")
        return answers[min(next(TURNS), len(answers) - 1)]
    return os.environ.get("STAND_IN_ANSWER", answer)


def words(answer: str) -> list[str]:
    return re.findall(r"\s*\S+", answer)


def scored(token: str) -> dict[str, Any]:
    """A token's entry among a reply's logprobs."""
    chosen = {"token": token, "logprob": -0.5}
    word, _, lead = variable("RUNNER_UP", "other=8").partition("=")
    runner_up = {"token": f" {word}", "logprob": -0.5 - float(lead)}
    return {**chosen, "top_logprobs": [chosen, runner_up]}


def vector(text: str, pooling: str) -> list[float]:
    """A unit vector that depends on the text and the pooling."""
    numbers = random.Random(f"{pooling} {text}")
    values = [numbers.gauss(0, 1) for _ in range(384)]
    norm = sum(value * value for value in values) ** 0.5
    return [with_noise(value) / norm for value in values]


def relevance(query: str, document: str) -> float:
    """The more words a document shares with the query, the higher its score."""
    shared = set(query.lower().split()) & set(document.lower().split())
    return with_noise(len(shared) / 10 + 0.1)


def with_noise(value: float) -> float:
    noise = float(variable("VECTOR_NOISE") or 0)
    return value * (1 + random.uniform(-noise, noise)) if noise else value


def hear_samples(samples: bytes) -> str:
    for (length, crc), text in CLIPS.items():
        times, rest = divmod(len(samples), length)
        if not rest and zlib.crc32(samples[: length - VARIED_BYTES]) == crc:
            return spoilt(f" {text}" * times)
    return spoilt(NO_SPEECH)


def hear(file: bytes) -> str:
    if not file.startswith((b"RIFF", b"fLaC", b"OggS", b"ID3", b"\xff")):
        raise Refusal(500, "InternalServerError", "Error opening: Format not recognised.")
    try:
        with wave.open(io.BytesIO(file)) as clip:
            return hear_samples(clip.readframes(clip.getnframes()))
    except (wave.Error, EOFError):
        return spoilt(NO_SPEECH)


def colour(png: bytes) -> str:
    """Of the middle of a picture from cases/images, whose rows are unfiltered RGB."""
    try:
        width, height = struct.unpack(">II", png[16:24])
        rows = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])
    except (struct.error, ValueError, zlib.error):
        raise Refusal(400, "BadRequestError", "cannot identify image file") from None
    middle = height // 2 * (3 * width + 1) + 1 + width // 2 * 3
    pixel = rows[middle : middle + 3]
    if has_fault("blind") or not pixel:
        return "red"
    return ["red", "green", "blue"][pixel.index(max(pixel))]


def attachments(request: dict[str, Any], kind: str) -> list[bytes]:
    content = request["messages"][-1]["content"]
    parts = content if isinstance(content, list) else []
    urls = [part[kind]["url"] for part in parts if part["type"] == kind]
    return [base64.b64decode(url.partition(";base64,")[2]) for url in urls]


def instance(schema: dict[str, Any], word: str) -> Any:
    """A value that obeys a simple schema, with `word` for its strings where that is allowed."""
    if "enum" in schema:
        return word if word in schema["enum"] else schema["enum"][0]
    if "properties" in schema:
        return {name: instance(inner, word) for name, inner in schema["properties"].items()}
    plain = {"object": {}, "array": [], "integer": 1, "number": 1, "boolean": True}
    return plain.get(schema.get("type", ""), word)


def count_tokens(request: dict[str, Any]) -> int:
    """A chat has a template of five tokens. A word of over five letters is two tokens."""
    if "messages" in request:
        content = request["messages"][-1]["content"]
        parts = content if isinstance(content, list) else [{"text": content}]
        return 5 + count_tokens({"prompt": " ".join(part.get("text", "") for part in parts)})
    text = str(request.get("prompt", request.get("input")))
    return sum(1 + (len(word) > 5) for word in text.split())


def chat(request: dict[str, Any]) -> dict[str, Any]:
    """The assistant's message. A tool is called with the prompt's last word."""
    colours = [colour(png) for png in attachments(request, "image_url")]
    if request.get("tools") and not has_fault("no-tool-call"):
        tool = request["tools"][0]["function"]
        subject = re.findall(r"\w+", json.dumps(request["messages"][-1]["content"]))[-1]
        arguments = json.dumps(instance(tool.get("parameters", {"type": "object"}), subject))
        call = {"type": "function", "function": {"name": tool["name"], "arguments": arguments}}
        return {"content": None, "tool_calls": [call]}
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
    if schema:
        return {"content": spoilt(json.dumps(instance(schema, next(iter(colours), "red"))))}
    heard = "".join(hear(clip) for clip in attachments(request, "audio_url"))
    seen = f" {' and '.join(colours).capitalize()}." if colours else ""
    return {"content": heard or spoilt(seen or " The capital of France is Paris.")}
