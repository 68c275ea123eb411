"""The commands: the only part of vpack that prints or exits. Each imports its work when it runs."""

import gc
import sys

import typer

from vpack.cli import build, evaluate, inference, installation, swift, train, try_keys, verify
from vpack.cli.command import global_options, protect_streams, report_error, supervised
from vpack.cli.output import Output
from vpack.errors import memory_limit

app = typer.Typer(
    help="Package small language models for iOS keyboards and apps, and prove them right on any machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.callback()(global_options)
for command in (  # as the help lists them: a keyboard's commands come first
    build.build,
    try_keys.try_keys,
    swift.swift,
    build.compile,
    train.train,
    inference.complete,
    inference.convert,
    inference.score,
    evaluate.evaluate,
    evaluate.diff,
    verify.verify,
    verify.inspect,
    build.export,
    inference.generate,
    inference.choose,
    installation.doctor,
):
    name = "try" if command is try_keys.try_keys else None
    app.command(name, context_settings={"ignore_unknown_options": command is inference.convert})(command)
app.command(hidden=True)(swift.swift_predictor)
app.add_typer(installation.plugins_app, name="plugins")
app.add_typer(installation.cache_app, name="cache")


def main() -> None:
    protect_streams()
    if sys.platform == "linux" and (limit := memory_limit()):
        supervised(_run, limit)
    else:
        _run()


def _run() -> None:
    try:
        app(prog_name="vpack")
    except Exception as error:  # raised outside `command`, as when printing the help
        sys.exit(report_error(Output(sys.stdout, as_json=False), error))
    finally:
        gc.freeze()  # or the interpreter spends half a second collecting torch's objects at exit
