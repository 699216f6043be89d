"""An HTTP proxy that lets a fault change each request, each reply, and when its pieces arrive."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from aiohttp import web

Json = dict[str, Any]

HOP_HEADERS = ("host", "connection", "content-length", "transfer-encoding")
MAX_BODY_BYTES = 1 << 30


@dataclass(eq=False)
class Exchange:
    """One request, while it is in flight."""

    path: str
    # This is empty unless the request is a JSON object.
    body: Json
    # The fault may keep anything here.
    notes: Json = field(default_factory=dict)


class Refusal(Exception):
    """Answers a request with an error in vLLM's form, in place of the server."""

    def __init__(self, status: int, kind: str, message: str) -> None:
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": status}}


class Fault:
    """Changes nothing. Each fault overrides a part of this."""

    outlives_client = False

    def __init__(self, model: str) -> None:
        self.model = model
        self.in_flight: set[Exchange] = set()

    def edit_request(self, exchange: Exchange) -> None:
        """May change `exchange.body`, or raise a `Refusal`."""

    def edit_reply(self, exchange: Exchange, reply: Json) -> None:
        """May change a good reply, or a frame of a stream."""

    def slowdown(self) -> float:
        """Returns the share by which the server now seems slower."""
        return 0.0

    async def hold(self, exchange: Exchange) -> None:
        """Returns when the next piece of the reply may go on."""


def parse_object(text: bytes) -> Json:
    try:
        parsed = json.loads(text)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def serialize(content: Json) -> bytes:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode()


def passed_on(headers: Any) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in HOP_HEADERS}


class Proxy:
    def __init__(self, fault: Fault, server_port: int) -> None:
        self.fault = fault
        self.before_each_reply: Callable[[], None] = lambda: None
        self.client = aiohttp.ClientSession(
            f"http://127.0.0.1:{server_port}",
            # A connection that is kept may be closed by the server just as it is used again.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
        )

    async def listen(self, host: str, port: int) -> None:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_route("*", "/{path:.*}", self.handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, host, port, backlog=1024).start()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        data = await request.read()
        exchange = Exchange(request.path, parse_object(data))
        if exchange.body:
            try:
                self.fault.edit_request(exchange)
            except Refusal as refusal:
                return web.json_response(refusal.body, status=refusal.status)
            data = serialize(exchange.body)
            self.fault.in_flight.add(exchange)
        # The server is read apart from the client, so that a delay here does not add to itself.
        pieces: asyncio.Queue[tuple[float, Any]] = asyncio.Queue()
        fetching = asyncio.create_task(self.fetch(request, data, exchange, pieces))
        try:
            return await self.deliver(request, exchange, pieces)
        finally:
            self.fault.in_flight.discard(exchange)
            if not self.fault.outlives_client:
                fetching.cancel()

    async def fetch(
        self,
        request: web.Request,
        data: bytes,
        exchange: Exchange,
        pieces: asyncio.Queue[tuple[float, Any]],
    ) -> None:
        """Queues the reply's head, its pieces and its end, each with the time at which it is due.

        The end is `None`, or the error that broke the connection.
        """
        last = due = time.monotonic()

        def queue(piece: object) -> None:
            nonlocal last, due
            now = time.monotonic()
            last, due = now, due + (now - last) * (1 + self.fault.slowdown())
            pieces.put_nowait((due, piece))

        try:
            async with self.client.request(
                request.method, request.path_qs, data=data, headers=passed_on(request.headers)
            ) as reply:
                queue(reply)
                async for piece in self.edited_pieces(exchange, reply):
                    queue(piece)
            queue(None)
        except aiohttp.ClientError as error:
            queue(error)

    async def edited_pieces(
        self, exchange: Exchange, reply: aiohttp.ClientResponse
    ) -> AsyncIterator[bytes]:
        def edited(text: bytes) -> bytes:
            content = parse_object(text) if exchange.body and reply.status == 200 else {}
            if not content:
                return text
            self.fault.edit_reply(exchange, content)
            return serialize(content)

        if reply.content_type != "text/event-stream":
            yield edited(await reply.read())
            return
        rest = b""
        async for received in reply.content.iter_any():
            *lines, rest = (rest + received).split(b"\n")
            parts = (line.partition(b"data: ") for line in lines)
            yield b"".join(start + label + edited(text) + b"\n" for start, label, text in parts)
        yield rest

    async def deliver(
        self, request: web.Request, exchange: Exchange, pieces: asyncio.Queue[tuple[float, Any]]
    ) -> web.StreamResponse:
        async def next_piece() -> Any:
            due, piece = await pieces.get()
            await asyncio.sleep(due - time.monotonic())
            return piece

        head = await next_piece()
        if isinstance(head, Exception):
            return web.Response(status=502, text=str(head))
        response = web.StreamResponse(status=head.status, headers=passed_on(head.headers))
        try:
            await response.prepare(request)
            while isinstance(piece := await next_piece(), bytes):
                await self.fault.hold(exchange)
                await response.write(piece)
        except ConnectionError:
            return response
        self.before_each_reply()
        if piece is not None and request.transport:
            request.transport.abort()
        return response
