"""Cutting a PNG short, so that a crop does not pay to decode the rows below it."""

import struct
import zlib

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PLAIN_RGB = bytes([8, 2, 0, 0, 0])
"""Eight bits a channel, no palette or alpha, and not interlaced."""
_WORTH_CUTTING = 0.8
"""Above this share of the rows, repacking costs more than it saves."""


def top_rows(data: bytes, rows: int) -> bytes:
    """A sound image file as one whose first `rows` rows are the same, and which may end there."""
    if not data.startswith(_SIGNATURE):
        return data
    width, height, kind = struct.unpack_from(">II5s", data, 16)
    if kind != _PLAIN_RGB or rows > _WORTH_CUTTING * height:
        return data
    view, position, name, parts = memoryview(data), 8, b"", []
    while name != b"IEND":
        length, name = struct.unpack_from(">I4s", data, position)
        if name == b"eXIf":  # The picture may lie on its side.
            return data
        if name == b"IDAT":
            parts.append(view[position + 8 : position + 8 + length])
        position += length + 12
    # A row is one filter byte and its pixels, and depends only on the rows above it.
    filtered = zlib.decompressobj().decompress(b"".join(parts), rows * (1 + 3 * width))
    header = struct.pack(">II", width, rows) + kind
    chunks = [*_chunk(b"IHDR", header), *_chunk(b"IDAT", zlib.compress(filtered, 0)), *_chunk(b"IEND", b"")]
    return b"".join([_SIGNATURE, *chunks])


def _chunk(name: bytes, body: bytes) -> list[bytes]:
    return [len(body).to_bytes(4), name, body, zlib.crc32(body, zlib.crc32(name)).to_bytes(4)]
