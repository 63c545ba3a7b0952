"""A file that can be read while it is still being downloaded."""

from __future__ import annotations

import io
import os
import threading
from pathlib import Path
from typing import Any


class Arriving(io.RawIOBase):
    """Reads wait for their bytes. Once abandoned it reads as ended, since a decoder's threads cannot take errors."""

    def __init__(self, path: Path, size: int, stop: threading.Event) -> None:
        self.size, self.arrived, self.position, self.abandoned = size, 0, 0, False
        self.path, self.stop = path, stop
        self._changed = threading.Condition()
        self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)

    def advance(self, count: int) -> None:
        """Record that `count` more bytes have arrived.

        A download that starts again gives fewer, and voids what was read.
        """
        with self._changed:
            self.arrived += count
            self.abandoned |= count < 0
            self._changed.notify_all()

    def abandon(self) -> None:
        self.advance(-1)

    def readinto(self, buffer: Any) -> int:
        end = min(self.position + len(buffer), self.size)
        with self._changed:
            while not self._changed.wait_for(lambda: self.abandoned or self.arrived >= end, 0.1):
                self.abandoned = self.stop.is_set()
        count = 0 if self.abandoned else os.preadv(self._descriptor, [buffer], self.position)
        self.position += count
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.size}[whence]
        return self.position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def __del__(self) -> None:
        os.close(self._descriptor)
