"""The HTTP routes."""

from __future__ import annotations

import json
import re
import socketserver
import threading
import time
import zlib
from collections.abc import Sequence
from typing import Any

from . import logs, model, realtime
from .engine import DEAD, Engine
from .exchange import Exchange
from .model import Refusal
from .settings import RECORDED_VERSION, Settings, has_fault, listed, record, seconds, variable

SPEECH_ROUTES = ["/v1/audio/transcriptions", "/v1/audio/translations"]
CHAT_ROUTE = "/v1/chat/completions"
KNOWN_FIELDS = [
    "file", "model", "language", "to_language", "prompt", "response_format",
    "timestamp_granularities[]", "messages", "stream", "stream_options", "temperature", "top_p",
    "top_k", "seed", "stop", "max_tokens", "max_completion_tokens", "logprobs", "top_logprobs",
    "tools", "tool_choice", "structured_outputs", "chat_template_kwargs", "vllm_xargs",
    "ignore_eos", "cache_salt", "input", "query", "documents",
]  # fmt: skip


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, settings: Settings) -> None:
        super().__init__((settings.host, settings.port), Handler)
        self.settings = settings
        self.engine = Engine(int(settings.flag("max_num_seqs", "100000")))
        self.posted: list[str] = []


class Handler(Exchange):
    server: Server
    posts_on_connection = 0

    def respond(self, method: str) -> None:
        if method == "GET":
            self.get()
        elif method == "POST":
            self.post()
        else:
            self.close_connection = True
            self.reply(405, {"detail": "Method Not Allowed"})

    def reply(self, status: int, body: Any) -> None:
        is_text = isinstance(body, str)
        data = (body if is_text else json.dumps(body, ensure_ascii=False)).encode()
        old, _, new = variable("RENAME").encode().partition(b"=>")
        data = data.replace(old, new) if old else data
        content_type = "text/plain" if is_text else "application/json"
        self.send_head(status, {"Content-Type": content_type, "Content-Length": len(data)})
        self.wfile.write(data)

    def is_admitted(self) -> bool:
        key = self.server.settings.api_key
        lacks_key = key and self.headers.get("authorization") != f"Bearer {key}"
        name, _, value = variable("HEADER").partition(": ")
        lacks_header = name and self.headers.get(name.lower()) != value
        if (lacks_key and self.path.startswith("/v1")) or lacks_header:
            self.reply(401, {"error": "Unauthorized"})
            return False
        return True

    def get(self) -> None:
        settings, engine = self.server.settings, self.server.engine
        context = int(variable("CONTEXT", "448"))
        entry = {"id": settings.served_name, "root": settings.model, "max_model_len": context}
        pages = {
            "/health": "",
            "/ping": "",
            "/version": {"version": settings.version or RECORDED_VERSION},
            "/v1/models": {"object": "list", "data": [entry]},
            "/metrics": engine.metrics(settings.served_name),
        }
        paths: dict[str, Any] = {path: {"get": {}} for path in pages}
        schema: dict[str, Any] = {"properties": {field: {} for field in KNOWN_FIELDS}}
        body = {"requestBody": {"content": {"application/json": {"schema": schema}}}}
        post = body if has_fault("ignores-silently") else {}
        paths.update({path: {"post": post} for path in [CHAT_ROUTE, *SPEECH_ROUTES]})
        pages["/openapi.json"] = {"openapi": "3.1.0", "paths": paths}
        if not self.is_admitted():
            return
        if self.path == "/v1/realtime":
            self.upgrade()
        elif self.path == "/health" and has_fault("health-500"):
            trace = logs.traceback_of(AttributeError("the router has no path"))
            logs.log("ERROR", "app.py:1", "Exception in ASGI application\n" + trace)
            self.reply(500, "")
        elif self.path == "/health" and has_fault("slow-health"):
            self.drip(b"ok", pause=0.1)
        elif self.path == "/metrics" and has_fault("endless-metrics"):
            self.start_stream("text/plain")
            while True:
                self.wfile.write(b"# TYPE vllm:a counter\n" * 10_000)
        elif self.path in pages:
            self.reply(503 if engine.dead else 200, pages[self.path])
        else:
            self.reply(404, {"detail": "Not Found"})

    def start_stream(self, content_type: str) -> None:
        self.send_head(200, {"Content-Type": content_type, "Connection": "close"})

    def drip(self, body: bytes, pause: float) -> None:
        self.start_stream("text/plain")
        try:
            for byte in body:
                time.sleep(pause)
                self.wfile.write(bytes([byte]))
        except ConnectionError as error:
            logs.log("ERROR", "app.py:2", "The client hung up\n" + logs.traceback_of(error))

    def upgrade(self) -> None:
        if has_fault("no-realtime"):
            self.reply(403, "")
            return
        key = realtime.accept_key(self.headers["sec-websocket-key"])
        self.send_head(
            101, {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": key}
        )
        connection = realtime.Connection(self.rfile, self.wfile)
        connection.serve(self.server.engine, self.server.settings.served_name)

    def post(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if has_fault("closes-log"):
            logs.discard_from_now_on()
        logs.write(variable("REQUEST_LOG"))
        if not self.server.posted:
            logs.write(variable("FIRST_REQUEST_LOG"))
        if variable("LATE_LOG"):
            threading.Timer(0.2, logs.write, [variable("LATE_LOG")]).start()
        self.server.posted.append(self.path)
        self.posts_on_connection += 1
        if has_fault("drops-requests") and self.posts_on_connection % 7 == 0:
            self.close_connection = True
            return
        if not self.is_admitted():
            return
        try:
            if self.path not in (listed("SERVES") or [self.path]):
                self.reply(404, {"detail": "Not Found"})
            elif self.path in SPEECH_ROUTES:
                boundary = self.headers.get("content-type", "").partition("boundary=")[2]
                self.speech(self.checked(form(boundary, body)))
            elif self.path == CHAT_ROUTE:
                self.chat(self.checked(json.loads(body)))
            elif self.path == "/v1/completions":
                self.complete(self.checked(json.loads(body)))
            elif self.path == "/v1/embeddings":
                self.embed(self.checked(json.loads(body)))
            elif self.path == "/v1/rerank":
                self.rerank(self.checked(json.loads(body)))
            elif self.path == "/tokenize" and not has_fault("no-tokenize"):
                self.reply(200, {"count": model.count_tokens(json.loads(body))})
            else:
                self.reply(404, {"detail": "Not Found"})
        except Refusal as refusal:
            if refusal.status == 400:
                failed = "Error in preprocessing prompt inputs\n"
                trace = logs.traceback_of(ValueError(str(refusal)))
                logs.log("ERROR", "serving_chat.py:335", failed + trace)
            self.reply(refusal.status, refusal.body)
        except (ValueError, LookupError) as error:
            self.reply(400, Refusal(400, "Bad Request", f"validation error: {error}").body)
        if self.server.engine.dead:
            time.sleep(0.2)
            self.server.shutdown()

    def checked(self, request: dict[str, Any]) -> dict[str, Any]:
        engine, name = self.server.engine, self.server.settings.served_name
        shown = {key: len(value) if key == "file" else value for key, value in request.items()}
        checksum = zlib.crc32(request.get("file", b""))
        # Counted and recorded in one step, or requests that arrive together would not see each other.
        with engine.lock:
            running = engine.arrived - engine.finished
            engine.arrived += 1
            entry = {"path": self.path, "fields": shown, "running": running, "file_crc": checksum}
            record("REQUESTS", entry)
        ignored = request.keys() - KNOWN_FIELDS
        if ignored and not has_fault("ignores-silently"):
            message = f"The following fields were present in the request but ignored: {ignored}"
            logs.log("WARNING", "protocol.py:117", message)
        if request.get("model", name) != name:
            raise Refusal(404, "NotFoundError", f"The model `{request['model']}` does not exist.")
        if has_fault("error-under-200"):
            refusal = Refusal(400, "BadRequestError", "The model does not support this API")
            refusal.status = 200
            raise refusal
        return request

    def speech(self, request: dict[str, Any]) -> None:
        if has_fault("broken-by-chat") and CHAT_ROUTE in self.server.posted:
            raise Refusal(500, "InternalServerError", "the encoder's cache is corrupt")
        text = model.hear(request["file"])
        self.server.engine.generate()
        if request.get("stream") == "true":
            self.stream([{"content": word} for word in model.words(text)], "stop")
        else:
            self.reply(200, {"text": text})

    def chat(self, request: dict[str, Any]) -> None:
        if request.get("logprobs") and has_fault("refuses-logprobs"):
            too_many = "Requested sample logprobs of 5, which is greater than max allowed: 0"
            raise Refusal(400, "BadRequestError", too_many)
        message = model.chat(request)
        self.server.engine.generate()
        words = model.words(message["content"] or "")
        if request.get("ignore_eos"):
            words = [" word"] * (request["max_tokens"] + 1)
        finish = "tool_calls" if "tool_calls" in message else "stop"
        if len(words) > request.get("max_tokens", len(words)):
            words, finish = words[: request["max_tokens"]], "length"
            message["content"] = "".join(words)
        if request.get("stream"):
            deltas: list[dict[str, Any]] = [{"role": "assistant", "content": ""}]
            deltas += [{"content": word} for word in words]
            for call in message.get("tool_calls", []):
                pieces = [{"name": call["function"]["name"]}]
                pieces += [
                    {"arguments": word} for word in model.words(call["function"]["arguments"])
                ]
                deltas += [{"tool_calls": [{"index": 0, "function": piece}]} for piece in pieces]
            self.stream(deltas, finish, usage(request, len(words)))
            return
        time.sleep(len(words) * seconds("TOKEN_SECONDS"))
        has_logprobs = request.get("logprobs") and not has_fault("no-logprobs")
        logprobs = {"content": [model.scored(word) for word in words]} if has_logprobs else None
        choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": finish}
        self.reply(200, {"object": "chat.completion", "choices": [choice]})

    def complete(self, request: dict[str, Any]) -> None:
        self.server.engine.generate()
        tokens = request.get("max_tokens", 16)
        if not request.get("stream"):
            time.sleep(tokens * seconds("TOKEN_SECONDS"))
            choice = {"index": 0, "text": " word" * tokens, "finish_reason": "length"}
            self.reply(200, {"choices": [choice]})
            return
        merged = 4 if has_fault("merges-tokens") and self.server.engine.started > 3 else 1
        reasons = [None] * (tokens // merged - 1) + ["length"]
        frames = [{"choices": [{"text": " word" * merged, "finish_reason": it}]} for it in reasons]
        frames = frames[1:] if has_fault("completion-drops-word") else frames
        self.send_frames(frames + usage(request, tokens))

    def embed(self, request: dict[str, Any]) -> None:
        self.server.engine.generate()
        texts = request["input"] if isinstance(request["input"], list) else [request["input"]]
        pooling = self.server.settings.flag("pooler_config", "")
        vectors = [[None] if has_fault("garbage") else model.vector(it, pooling) for it in texts]
        if has_fault("mixes-up-batch"):
            vectors = vectors[1:] + vectors[:1]
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        self.reply(200, {"data": data, "usage": {"prompt_tokens": model.count_tokens(request)}})

    def rerank(self, request: dict[str, Any]) -> None:
        self.server.engine.generate()
        query = self.server.settings.flag("pooler_config", request["query"])
        scores = [model.relevance(query, document) for document in request["documents"]]
        order = sorted(range(len(scores)), key=lambda index: -scores[index])
        self.reply(200, {"results": [{"index": at, "relevance_score": scores[at]} for at in order]})

    def stream(
        self, deltas: list[dict[str, Any]], finish: str, closing: Sequence[dict[str, Any]] = ()
    ) -> None:
        deltas = deltas[:-1] if has_fault("stream-drops-word") else deltas
        frames: list[dict[str, Any]] = [{"choices": [{"delta": delta}]} for delta in deltas]
        frames.append({"choices": [{"delta": {"content": ""}, "finish_reason": finish}]})
        self.send_frames([*frames, *closing])

    def send_frames(self, frames: list[dict[str, Any]]) -> None:
        if has_fault("stream-error"):
            frames[1:] = [Refusal(500, "InternalServerError", DEAD).body]
        self.start_stream("text/event-stream")
        for number, frame in enumerate(frames):
            if number > 1 and variable("TOKEN_SECONDS"):
                time.sleep(seconds("TOKEN_SECONDS"))
            self.wfile.write(f"data: {json.dumps(frame)}\n\n".encode())
        if not has_fault("stream-cut"):
            self.wfile.write(b"data: [DONE]\n\n")


def usage(request: dict[str, Any], tokens: int) -> list[dict[str, Any]]:
    """The closing frame of a stream, if the request asks for one."""
    if has_fault("no-usage") or not request.get("stream_options", {}).get("include_usage"):
        return []
    counts = {"prompt_tokens": model.count_tokens(request), "completion_tokens": tokens}
    return [{"choices": [], "usage": counts}]


def form(boundary: str, body: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for part in body.split(f"--{boundary}".encode())[1:-1]:
        head, _, value = part[:-2].partition(b"\r\n\r\n")
        name = re.findall(r'name="([^"]*)"', head.decode())[0]
        fields[name] = value if name == "file" else value.decode()
    return fields
