"""Reads a file of `torch.save` without running its code, in the format from before PyTorch 1.6 too.

torch loads that format only by running its pickles, and many dehazers were published in it. It holds the same
pickle and the same bytes as the zip format, so we repack it, and torch's restricted loader does the rest.
"""

import io
import pickle
import pickletools
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

_OLD_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_ITEM_BYTES = {
    f"{module} {kind}Storage": size
    for module in ("torch", "torch.cuda")
    for size, kinds in {
        1: "Bool Byte Char",
        2: "Half BFloat16 Short",
        4: "Float Int",
        8: "Double Long",
    }.items()
    for kind in kinds.split()
}


def load_safely(path: Path) -> Any:
    """Raises `pickle.UnpicklingError` if the file holds more than tensors and plain values."""
    with path.open("rb") as file:
        is_old = file.read(len(_OLD_MAGIC)) == _OLD_MAGIC
        return torch.load(_repacked(file) if is_old else path, map_location="cpu", weights_only=True)


def _repacked(file: BinaryIO) -> io.BytesIO:
    """After the magic number come a version, the machine's type sizes, the content, its keys and the data."""
    for _ in range(2):
        list(pickletools.genops(file))
    content, item_bytes = _content(file)
    keys = [argument for _, argument, _ in pickletools.genops(file) if isinstance(argument, str)]
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        packed.writestr("archive/version", "3")
        packed.writestr("archive/data.pkl", content)
        for key in keys:
            length = int.from_bytes(_exactly(file, 8), "little")
            packed.writestr(f"archive/data/{key}", _exactly(file, length * item_bytes[key]))
    archive.seek(0)
    return archive


def _exactly(file: BinaryIO, size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise EOFError("the file is cut short")
    return data


def _content(file: BinaryIO) -> tuple[bytes, dict[str, int]]:
    """The next pickle with the zip format's references to storages, and the item size of each storage."""
    start = file.tell()
    values: list[tuple[Any, Any]] = [(None, None)] * 7
    memo, item_bytes, dropped = {}, {}, []
    for operation, argument, position in pickletools.genops(file):
        if operation.name.endswith("PUT"):
            memo[argument] = values[-1][0]
        elif operation.name == "BINPERSID":
            # A reference is ("storage", type, key, device, length, None). The zip format lacks the None.
            (tag, _), (kind, _), (key, _), _, _, (view, view_position), _ = values[-7:]
            if tag != "storage" or kind not in _ITEM_BYTES or view is not None:
                raise pickle.UnpicklingError("it refers to something other than a tensor's data")
            item_bytes[key] = _ITEM_BYTES[kind]
            dropped.append(view_position - start)
        else:
            values.append((memo[argument] if operation.name.endswith("GET") else argument, position))
    end = file.tell()
    file.seek(start)
    whole = file.read(end - start)
    pieces = zip([-1, *dropped], [*dropped, len(whole)], strict=True)
    return b"".join(whole[after + 1 : before] for after, before in pieces), item_bytes
