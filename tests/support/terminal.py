"""Run `vpack try` in a pseudo-terminal, and read its screen as an emulated terminal shows it."""

import os
import time

import pexpect
import pyte

from support.cli import command_line


class Terminal:
    def __init__(self, *arguments, columns=80, rows=12):
        program, *line = command_line("try", *arguments)
        self.process = pexpect.spawn(program, line, dimensions=(rows, columns), env=os.environ | {"TERM": "xterm"})
        self.screen = pyte.Screen(columns, rows)
        self.screen.write_process_input = self.process.send  # the program asks where the cursor is
        self._stream = pyte.ByteStream(self.screen)

    def __enter__(self):
        return self.wait("Ctrl-D quits")

    def __exit__(self, *_):
        self.process.close(force=True)

    @property
    def lines(self):
        rows = (self.screen.buffer[y] for y in range(self.screen.lines))
        return ["".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in rows]

    def type(self, keys, until):
        self.process.send(keys)
        return self.wait(until)

    def paste(self, text, until):
        return self.type(f"\x1b[200~{text}\x1b[201~", until)

    def wait(self, text):
        """Read until the screen has the text, and is drawn in full."""
        deadline = time.monotonic() + 60
        while self._read() or self.screen.cursor.hidden or text not in "\n".join(self.lines):
            assert time.monotonic() < deadline, "\n".join([f"the screen never showed {text!r}:", *self.lines])
        return self

    def finish(self, keys=""):
        """Send the last keys, and give the exit status."""
        self.process.send(keys)
        self._stream.feed(self.process.read())
        return self.process.wait()

    def _read(self):
        try:
            self._stream.feed(self.process.read_nonblocking(1 << 16, timeout=0.03))
        except pexpect.TIMEOUT:
            return False
        return True
