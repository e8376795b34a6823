"""Streams the XML parts of an XLSX or ODS file. No part is ever held whole."""

import io
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any, BinaryIO
from xml.parsers import expat

from app.platform.sheets.tables import unreadable

MAX_UNPACKED_BYTES = 1024**3
# Real workbooks unpack to between 5 and 60 times their size.
MAX_EXPANSION = 200
MAX_DEPTH = 100

_ALWAYS_UNPACKED_BYTES = 16 * 1024**2
_CHUNK_BYTES = 64 * 1024
# The size limit for one tag, one cell's text, or the zip's list of parts.
_MAX_ITEM_BYTES = 1024**2
_MAX_NAMES = 5_000

Attributes = dict[str, str]


class _SmallReads(io.BufferedReader):
    """Limits the zip's list of parts, which ZipFile reads at once and turns into objects."""

    def read(self, size: int | None = -1) -> bytes:
        if size and size > _MAX_ITEM_BYTES:
            raise ValueError("it has too many parts")
        return super().read(size)


class Package(zipfile.ZipFile):
    def __init__(self, file: BinaryIO) -> None:
        size = file.seek(0, io.SEEK_END)
        super().__init__(_SmallReads(io.FileIO(file.fileno(), closefd=False)))
        self._remaining = min(MAX_UNPACKED_BYTES, _ALWAYS_UNPACKED_BYTES + size * MAX_EXPANSION)
        # Some programs spell a part's name with another case or slash than their links use.
        self.parts = {
            i.filename.casefold().replace("\\", "/").lstrip("/"): i for i in self.filelist
        }

    def part(self, name: str) -> IO[bytes]:
        """ZipFile stops at the size that a part declares, so that size can be trusted."""
        info = self.parts[name.casefold()]
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("its compression is unusual")
        self._remaining -= info.file_size
        if self._remaining < 0:
            raise unreadable(
                f"A workbook may unpack to at most 1 GiB, and {MAX_EXPANSION} times its size."
            )
        return self.open(info)


class PartReader:
    """Calls a subclass's `start_x(attributes)` and `end_x()` for each element x, in any namespace.

    A `start_x` that returns True has its element skipped. An attribute's name is its namespace,
    a space and its own name.
    """

    def __init__(self, package: Package) -> None:
        self.package = package
        # The text since a subclass last cleared it.
        self.text: list[str] = []

    def skip(self, _: Attributes) -> bool:
        return True

    def read(self, name: str) -> None:
        for _ in self.steps(name):
            pass

    def steps(self, name: str) -> Iterator[None]:
        """Pauses after each chunk, so that the caller can take what has been found."""
        starts, ends, text = _Handlers(self, "start"), _Handlers(self, "end"), self.text
        depth, skipped_depth, text_before = 0, 0, list[str]()

        def start(tag: str, attributes: Attributes) -> None:
            nonlocal depth, skipped_depth, text_before
            depth += 1
            if not skipped_depth and (handler := starts[tag]) and handler(attributes):
                skipped_depth, text_before = depth, text[:]

        def end(tag: str) -> None:
            nonlocal depth, skipped_depth
            if not skipped_depth:
                if handler := ends[tag]:
                    handler()
            elif depth == skipped_depth:
                skipped_depth, text[:] = 0, text_before
            depth -= 1

        names: dict[str, Any] = {}
        parser = expat.ParserCreate(namespace_separator=" ", intern=names)
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler = text.append
        parser.StartDoctypeDeclHandler = _refuse_doctype
        # With a handler, the prefixes are counted among the names.
        parser.StartNamespaceDeclHandler = lambda prefix, uri: None
        with self.package.part(name) as content:
            fed = 0
            while chunk := content.read(_CHUNK_BYTES):
                parser.Parse(chunk)
                fed += len(chunk)
                is_long = fed - parser.CurrentByteIndex > _MAX_ITEM_BYTES
                if is_long or depth > MAX_DEPTH or len(names) > _MAX_NAMES:
                    raise ValueError("its XML is too complex")
                if len(joined := "".join(text)) > _CHUNK_BYTES:
                    joined = f"{joined[:_CHUNK_BYTES]}…"
                text[:] = [joined]
                yield
            parser.Parse(b"", True)
            yield


class _Handlers(dict[str, Callable[..., bool | None] | None]):
    def __init__(self, reader: PartReader, event: str) -> None:
        self._reader, self._event = reader, event

    def __missing__(self, tag: str) -> Callable[..., bool | None] | None:
        name = tag.rpartition(" ")[2].replace("-", "_").lower()
        self[tag] = getattr(self._reader, f"{self._event}_{name}", None)
        return self[tag]


def _refuse_doctype(*_: object) -> None:
    """A DOCTYPE could declare entities that expand without end."""
    raise ValueError("its XML has a DOCTYPE")


def is_true(value: str | None) -> bool:
    return value in ("1", "true")
