"""`vpack compile`."""

import vpack
from vpack.cli.build import built_json
from vpack.cli.frame import Json, ReleaseFolder, command, showing_progress
from vpack.errors import size_text


def compile(folder: ReleaseFolder, as_json: Json = False) -> None:
    """Compile a release for iOS, on a Mac. Its probes are then replayed on Core ML."""
    with command(as_json) as out:
        with showing_progress() as progress:
            built = vpack.compile(folder, progress=progress)
        if as_json:
            out.json(built_json(built))
            return
        report = built.report
        out.line(f"Compiled {built.output}: {report.model_version}", bold=True)
        out.table([(name, size_text(size)) for name, size in report.sizes.items()], right=[1])
        out.line("Checks", bold=True)
        passed = [(gate.name, "passed", gate.runtime or "", gate.summary) for gate in report.gates]
        out.table(passed + [(name, "not run", "", reason) for name, reason in report.not_run.items()])
