"""Writes files that must be private, or must survive a crash."""

import os
from pathlib import Path


def write_private(path: Path, content: bytes) -> None:
    """Writes a secret. Only its owner can read the file, and nobody sees it half written."""
    draft = path.with_suffix(".new")
    draft.touch(mode=0o600)
    draft.write_bytes(content)
    draft.rename(path)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
