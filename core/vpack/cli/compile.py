"""`vpack compile`."""

import vpack
from vpack.cli.build import RequireCompiled, built_json
from vpack.cli.frame import Json, ReleaseFolder, command, showing_progress
from vpack.cli.gates import print_gates
from vpack.errors import size_text


def compile(folder: ReleaseFolder, require_compiled: RequireCompiled = False, as_json: Json = False) -> None:
    """Compile a release for iOS, on a Mac. Its probes are then replayed on Core ML."""
    with command(as_json) as out:
        with showing_progress() as progress:
            built = vpack.compile(folder, require_compiled=require_compiled, progress=progress)
        if as_json:
            out.json(built_json(built))
            return
        report = built.report
        out.line(f"Compiled {built.output}: {report.model_version}", bold=True)
        out.table([(name, size_text(size)) for name, size in report.sizes.items()], right=[1])
        print_gates(out, report.gates, report.not_run, report.runtime)
