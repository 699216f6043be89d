"""Draws the pictures in this folder: `python3 draw.py`."""

import struct
import zlib
from collections.abc import Callable
from pathlib import Path

SIZE = 256
RADIUS = 88
WHITE = bytes((255, 255, 255))

Shape = Callable[[int, int], bool]


def circle(x: int, y: int) -> bool:
    return x * x + y * y <= RADIUS * RADIUS


def square(x: int, y: int) -> bool:
    return max(abs(x), abs(y)) <= RADIUS


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(shape: Shape, colour: bytes) -> bytes:
    span = range(-SIZE // 2, SIZE // 2)
    rows = b"".join(b"\0" + b"".join(colour if shape(x, y) else WHITE for x in span) for y in span)
    header = struct.pack(">IIBBBBB", SIZE, SIZE, 8, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 9)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


if __name__ == "__main__":
    folder = Path(__file__).parent
    (folder / "red-circle.png").write_bytes(png(circle, bytes((255, 0, 0))))
    (folder / "blue-circle.png").write_bytes(png(circle, bytes((0, 0, 255))))
    (folder / "green-square.png").write_bytes(png(square, bytes((0, 160, 0))))
