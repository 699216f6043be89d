"""As little HTTP/1.1 as the routes need. Importing `http.server` would be a third of each start."""

from __future__ import annotations

import socketserver
from http import HTTPStatus

from . import logs


class Exchange(socketserver.StreamRequestHandler):
    """Reads the requests of one connection, and calls `respond` for each."""

    disable_nagle_algorithm = True

    def respond(self, method: str) -> None:
        raise NotImplementedError

    def handle(self) -> None:
        self.close_connection = False
        try:
            while not self.close_connection and (line := self.read_line()):
                self.request_line = line
                method, self.path, version = line.split()
                fields = (it.partition(":") for it in iter(self.read_line, ""))
                self.headers = {name.lower(): value.strip() for name, _, value in fields}
                is_last = self.headers.get("connection", "").lower() == "close"
                self.close_connection = is_last or version == "HTTP/1.0"
                self.respond(method)
        except ConnectionError:
            pass

    def read_line(self) -> str:
        return self.rfile.readline().decode("latin-1").strip()

    def send_head(self, code: int, headers: dict[str, object]) -> None:
        status = f"{code} {HTTPStatus(code).phrase}"
        client = ":".join(map(str, self.client_address))
        logs.from_server(f'INFO:     {client} - "{self.request_line}" {status}')
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(f"HTTP/1.1 {status}\r\n{lines}\r\n".encode())
        self.close_connection |= "Connection" in headers
