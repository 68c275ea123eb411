"""Stand-ins for what only a Mac has."""

import shlex
import sys
from pathlib import Path


def install_xcrun(folder):
    """Write the stand-in `xcrun` into a new folder, and give that folder, to be put on PATH."""
    folder.mkdir()
    command = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("xcrun.py"))])
    (folder / "xcrun").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "xcrun").chmod(0o755)
    return folder
