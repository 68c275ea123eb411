"""Run the `vpack` command: in this process, which is quick, or as a user's shell would."""

import os
import subprocess
import sys

from typer.testing import CliRunner

from vpack.cli import app


def invoke(*arguments):
    """The result has `exit_code`, `stdout` and `stderr`. An error that the command does not handle is raised."""
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def command_line(*arguments):
    return [sys.executable, "-m", "vpack", *map(str, arguments)]


def run(*arguments, cwd=None, **environment):
    return subprocess.run(
        command_line(*arguments), cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
