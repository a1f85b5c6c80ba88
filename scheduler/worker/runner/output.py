"""Keep the end of what a child process prints, however much that is."""

import os
from contextlib import suppress

PIPE_BYTES = 2**20  # the most that a pipe holds


class OutputTail:
    """A pipe whose `writer` is for the child. The child stalls unless `read` is called as it fills."""

    def __init__(self, size: int) -> None:
        self._size, self._tail = size, b""
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)

    def fileno(self) -> int:
        return self._reader

    def read(self) -> None:
        with suppress(BlockingIOError):
            self._tail = (self._tail + os.read(self._reader, PIPE_BYTES))[-self._size - 1 :]

    def take(self) -> str:
        """The end of what has come since the last call."""
        self.read()
        tail, self._tail = self._tail, b""
        if len(tail) > self._size:  # begin at a line if one is near, as half of a secret is not recognised
            tail = tail[tail.find(b"\n", 0, self._size // 2) + 1 :]
        return tail.decode(errors="replace")

    def close(self) -> None:
        os.close(self._reader)
        os.close(self.writer)
