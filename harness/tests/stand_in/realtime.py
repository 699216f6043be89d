"""/v1/realtime: the events that vLLM's source defines, over as little WebSocket as they need."""

from __future__ import annotations

import base64
import io
import json
import struct
from typing import Any

from . import model
from .engine import Engine
from .settings import has_fault

TEXT, CLOSE = 1, 8


def accept_key(key: str) -> str:
    import hashlib  # Few starts need it, and it loads OpenSSL.

    digest = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
    return base64.b64encode(digest).decode()


class Connection:
    def __init__(self, incoming: io.BufferedIOBase, outgoing: io.BufferedIOBase) -> None:
        self.incoming = incoming
        self.outgoing = outgoing

    def receive(self) -> dict[str, Any] | None:
        head = self.incoming.read(2)
        if len(head) < 2 or head[0] & 0xF == CLOSE:
            return None
        length = head[1] & 0x7F
        if length > 125:
            length = int.from_bytes(self.incoming.read(2 if length == 126 else 8), "big")
        mask = (self.incoming.read(4) * (length // 4 + 1))[:length]
        data = int.from_bytes(self.incoming.read(length), "big") ^ int.from_bytes(mask, "big")
        event: dict[str, Any] = json.loads(data.to_bytes(length, "big"))
        return event

    def send(self, kind: str, **fields: Any) -> None:
        data = json.dumps({"type": kind, **fields}).encode()
        length = bytes([len(data)]) if len(data) < 126 else struct.pack(">BH", 126, len(data))
        self.outgoing.write(bytes([0x80 | TEXT]) + length + data)

    def serve(self, engine: Engine, served_name: str) -> None:
        self.send("session.created", id="sess-1", created=0)
        samples, validated, generating = b"", False, False
        while event := self.receive():
            if event["type"] == "session.update":
                validated = event.get("model") == served_name
            elif event["type"] == "input_audio_buffer.append":
                samples += base64.b64decode(event["audio"])
            elif event["type"] != "input_audio_buffer.commit":
                self.send("error", error="Unknown event type", code="unknown_event")
            elif not validated:
                self.send("error", error="Model not validated.", code="model_not_validated")
            elif not event.get("final"):
                generating = True
            elif generating:
                engine.generate()
                if not self.answer(model.hear_samples(samples)):
                    break
        self.outgoing.write(bytes([0x80 | CLOSE, 0]))

    def answer(self, text: str) -> bool:
        """Says whether the connection stays open."""
        words = model.words(text)
        for word in words[:-1] if has_fault("stream-drops-word") else words:
            self.send("transcription.delta", delta=word)
            if has_fault("stream-error"):
                self.send("error", error="Error in generation", code="processing_error")
                return True
        if not has_fault("stream-cut"):
            self.send("transcription.done", text=text, usage=None)
        return not has_fault("stream-cut")
