"""The commands: the only part of vpack that prints or exits. Each imports its work when it runs."""

import gc
import sys

import typer

from vpack.cli import build, cache, choose, compile, doctor, evaluate, inspect, plugins, text, verify
from vpack.cli.frame import Output, global_options, report_error
from vpack.cli.streams import protect_streams
from vpack.contracts.crashes import memory_limit

app = typer.Typer(
    help="Package small language models as Core ML resources, and prove them right on any machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.callback()(global_options)
for command in (
    build.build,
    build.export,
    verify.verify,
    compile.compile,
    inspect.inspect,
    text.score,
    text.generate,
    choose.choose,
    evaluate.evaluate,
    evaluate.diff,
    doctor.doctor,
):
    app.command()(command)
app.add_typer(plugins.app, name="plugins")
app.add_typer(cache.app, name="cache")


def main() -> None:
    protect_streams()
    if sys.platform == "linux" and (limit := memory_limit()):
        from vpack.cli.supervisor import supervised

        supervised(_run, limit)
    else:
        _run()


def _run() -> None:
    try:
        app(prog_name="vpack")
    except Exception as error:  # outside a command's frame, as in printing the help
        sys.exit(report_error(Output(sys.stdout, as_json=False), error))
    finally:
        gc.freeze()  # or the interpreter spends half a second on torch's objects as it exits
