"""Standard streams that cannot change a command's exit status: closed, cut off, or in a narrow encoding."""

import errno
import io
import os
import sys
from typing import Any

# The reader has had enough, the stream is closed, or the terminal has gone.
_NO_READER = (errno.EPIPE, errno.EBADF, errno.EIO, errno.ECONNRESET)


class _Stream(io.FileIO):
    """After a failed write it drops the rest. Only results that somebody still wants make that an error."""

    _has_failed = False

    def write(self, data: Any) -> int:
        if not self._has_failed:
            try:
                return super().write(data)
            except OSError as error:
                self._has_failed = True
                if self.fileno() == 1 and error.errno not in _NO_READER:
                    raise OSError(error.errno, error.strerror, "standard output") from None
        return len(data)


def protect_streams() -> None:
    # A closed stream's number would go to the next file that is opened, and a library's log into that file.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        encoding = getattr(getattr(sys, name), "encoding", "utf-8")
        buffer = io.BufferedWriter(_Stream(descriptor, "w", closefd=False))
        setattr(sys, name, io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True))
