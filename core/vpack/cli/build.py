"""`vpack build`, `export` and `compile`."""

from __future__ import annotations

import itertools
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import vpack
from vpack.cli.command import Force, Json, ReleaseFolder, Verbose, be_verbose, command
from vpack.cli.memory import print_footprint, print_verdict
from vpack.cli.output import Output, error_json, print_error, print_gates, print_notes, shell_path, showing_progress
from vpack.cli.swift import print_swift_package
from vpack.errors import InputError
from vpack.graphs import GRAPHS
from vpack.messages import passed_text, size_text


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


_LANG = _option("CODE", "The language, such as zh or pt-BR. With --source it needs no plugin.")
_GRAPHS = f"Of {', '.join(GRAPHS)}. Default: the model's, usually rank."
_RECIPES = (
    "fp32; int8- or int4- with b32 or channel; pal6 or pal4, alone or with a block such as -r8. Add -gptq to "
    "calibrate. auto spends --max-size. Default: int8-b32."
)
_MAX_MEMORY = "The most that loading, calls and caches are estimated to take, such as 40MB."
_TEXTS = "Text that the model was not trained on, for the gates. Default: the plugin's, or the bundle's."
_CASES = "Your own cases, on which to check the ranking, or readings on which to fit the conversion."
_LEXICON = (
    "The words to suggest: a list or spreadsheet, Android's .combined, Rime's .dict.yaml, or Mozc's folder. Several "
    "merge. `default` keeps the language's and the model's own too, and `none` is no list."
)
Source = Annotated[str | None, _option("PATH|hf:ORG/NAME", "The model. Default: the language's starter.")]
Tokenizer = Annotated[Path | None, _option("FILE", "A checkpoint's tokenizer, if it is not beside it.")]
RequireCompiled = Annotated[
    bool,
    typer.Option("--require-compiled", help="Fail unless Core ML loads the compiled models and passes the probes."),
]


def build(
    lang: Annotated[str | None, _LANG] = None,
    source: Source = None,
    tokenizer: Tokenizer = None,
    reference: Annotated[Path | None, _option("DIR", "Frozen logits that the FP32 packages must match.")] = None,
    asset: Annotated[list[str] | None, _option("NAME=FILE", "A file for the plugin. May be repeated.")] = None,
    texts: Annotated[Path | None, _option("FILE", _TEXTS)] = None,
    lexicon: Annotated[list[Path] | None, _option("PATH", _LEXICON)] = None,
    block: Annotated[list[Path] | None, _option("FILE", "More words never to suggest. May be repeated.")] = None,
    backend: Annotated[str | None, _option("NAME", "coreml (the default), or coreai for iOS 27 and later.")] = None,
    recipe: Annotated[str | None, _option("NAME", _RECIPES)] = None,
    graphs: Annotated[list[str] | None, _option("A,B", _GRAPHS)] = None,
    merge: Annotated[bool | None, typer.Option("--merge/--no-merge", help="Put all graphs in one package.")] = None,
    context_length: Annotated[int | None, _option("N", "Default: the model's, up to 512.")] = None,
    start_token: Annotated[str | None, _option("TEXT|ID", "Goes before every text. Default: the model's BOS.")] = None,
    calibration: Annotated[Path | None, _option("FILE", "Text for calibrated rounding; turns it on.")] = None,
    max_size: Annotated[str | None, _option("SIZE", "The most that a package may weigh, such as 15MB.")] = None,
    max_memory: Annotated[str | None, _option("SIZE", _MAX_MEMORY)] = None,
    cases: Annotated[Path | None, _option("FILE", _CASES)] = None,
    model_version: Annotated[str | None, _option("TEXT", "The version that the app sees.")] = None,
    config: Annotated[Path | None, _option("FILE", "Build the targets of a TOML file; flags override it.")] = None,
    target: Annotated[list[str] | None, _option("NAME", "Build only this target. May be repeated.")] = None,
    output: Annotated[Path | None, _option("DIR", "Default: dist/CODE. With --config, it holds the targets.")] = None,
    force: Force = False,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache.")] = False,
    no_compile: Annotated[bool, typer.Option("--no-compile", help="Leave the packages uncompiled on a Mac.")] = False,
    require_compiled: RequireCompiled = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Build and check a language's resources, or a config's targets."""
    if verbose:
        be_verbose()
    with command(as_json) as out:
        given = _config_keys(locals())
        if config is not None:
            with showing_progress() as progress:
                result = vpack.build_config(config, target or (), progress=progress, **given)
            _print_targets(out, result)
            raise typer.Exit(result.exit_status)
        if target:
            raise InputError("--target names a target of a config; give the file with --config")
        if lang is None:
            raise InputError("say what to build: --lang CODE (see `vpack plugins list`), or --config FILE")
        with showing_progress() as progress:
            built = vpack.build(progress=progress, **given)
        if as_json:
            out.json(built_json(built))
        else:
            print_built(out, built)
            if not built.up_to_date:
                _print_next_steps(out, built)


def _config_keys(flags: dict[str, Any]) -> dict[str, Any]:
    """Turn the flags that were given into the config keys of the same names."""
    from vpack.config.settings import Settings

    given = {key: value for key, value in flags.items() if key in Settings.model_fields and value not in (None, [])}
    if "graphs" in given:
        given["graphs"] = ",".join(given["graphs"])
    if given.get("start_token", "").isdecimal():
        given["start_token"] = int(given["start_token"])
    # Only --merge has a --no- form. Any other switch that is off was not given.
    return {key: value for key, value in given.items() if value is not False or key == "merge"}


def export(
    lang: Annotated[str, _LANG],
    output: Annotated[Path, _option("DIR", "The bundle's folder.")],
    source: Source = None,
    tokenizer: Tokenizer = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Turn any source into vpack's own bundle. It builds the same packages."""
    with command(as_json) as out:
        exported = vpack.export(lang, source, output, tokenizer=tokenizer, force=force)
        if as_json:
            out.json(exported)
            return
        out.line(f"Exported {output}", bold=True)
        out.table([(name, size_text(record.bytes)) for name, record in exported.files.items()], right=[1])
        print_notes(out, exported.notes)
        out.line(f'Pin it in a config: source_sha256 = "{exported.sha256}"')
        out.line(f"Next: vpack build --lang {shlex.quote(lang)} --source {shell_path(output)}")


def compile(folder: ReleaseFolder, require_compiled: RequireCompiled = False, as_json: Json = False) -> None:
    """Compile a Core ML release for iOS, on a Mac. Its probes are then replayed on Core ML."""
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


def built_json(built: vpack.Built) -> dict[str, Any]:
    return {"output": built.output, "up_to_date": built.up_to_date, **built.report.to_json()}


def print_built(out: Output, built: vpack.Built) -> None:
    from vpack.release.page import device_warnings

    report = built.report
    if built.up_to_date:
        out.line(f"Up to date: {built.output}, {report.model_version} (checked {report.created})", bold=True)
        print_notes(out, [note for note in report.notes if note.startswith("Warning:")])
        if report.footprint:
            print_verdict(out, report.footprint)
        return
    out.line(f"Built {built.output}: {report.model_version} ({sum(report.timings.values()):.1f} s)", bold=True)
    out.table([(name, size_text(size)) for name, size in report.sizes.items()], right=[1])
    if report.footprint:
        print_footprint(out, report.footprint)
    print_gates(out, report.gates, report.not_run, report.runtime)
    for lint in (gate for gate in report.gates if gate.name == "lint"):
        print_notes(out, (f"Warning: {each}" for each in device_warnings(lint.figures)))
    print_notes(out, report.notes)


def _print_next_steps(out: Output, built: vpack.Built) -> None:
    from vpack.release.manifest import backend_of
    from vpack.types import RESOURCES

    folder, backend = shell_path(built.output), backend_of(built.manifest)
    steps = [("read the report", shell_path(built.output / "report.html"))]
    can_type = built.manifest.conversion or (built.report.footprint and built.report.footprint.predictions)
    steps += [("try it", f"vpack try {folder}" if can_type else f"vpack score {folder} --context TEXT CANDIDATE...")]
    if backend.compiler and not all(entry.compiled for entry in built.manifest.graphs.values()):
        steps += [("on a Mac", f"vpack compile {folder}")]
    by_hand = f"call the models in {shell_path(built.output / RESOURCES)} from your own code"
    if backend.has_clients and any(GRAPHS[graph].runs_in_swift for graph in built.manifest.graphs):
        names = (f"Models{number if number > 1 else ''}" for number in itertools.count(1))
        package = next(name for name in names if not Path(name).exists())
        steps += [("in the app", f"vpack swift {folder} --output {package}"), ("", f"or {by_hand}")]
    else:
        steps += [("in the app", by_hand)]
    out.line("Next", bold=True)
    out.table(steps)


def _outcome(built: vpack.Built) -> str:
    return passed_text(built.report.footprint.fits if built.report.footprint else None)


def _print_targets(out: Output, result: vpack.ConfigResult) -> None:
    for target in result.targets:
        if target.built and not out.as_json:
            print_built(out, target.built)
            out.line()
        if target.error:
            print_error(f"target {target.name}: {target.error}")
    for collision in result.collisions:
        print_error(collision)
    if result.swift_error:
        print_error(f"the Swift package: {result.swift_error}")
    if out.as_json:
        targets = [
            {"name": target.name, **built_json(target.built)}
            if target.built
            else {"name": target.name, **error_json(target.error)}
            for target in result.targets
        ]
        names = {"collisions": result.collisions, "shared": result.shared}
        swift = error_json(result.swift_error) if result.swift_error else result.swift
        out.json({"passed": not result.exit_status, "targets": targets, **names, **({"swift": swift} if swift else {})})
        return
    print_notes(out, result.shared)
    count = sum(target.built is not None for target in result.targets)
    kept = sum(target.built.up_to_date for target in result.targets if target.built)
    unchanged = f" ({kept} already up to date)" if kept else ""
    collided = ", but their resource names collide" if result.collisions else ""
    out.line(f"{count} of {len(result.targets)} targets built{unchanged}{collided}", bold=True)
    out.table(
        (target.name, _outcome(target.built), target.output)
        if target.built
        else (target.name, "FAILED", "nothing was published")
        for target in result.targets
    )
    if result.swift:
        out.line()
        print_swift_package(out, result.swift)
    elif result.swift_waits_for:
        print_notes(out, [f"The Swift package was not written, as it also needs {', '.join(result.swift_waits_for)}."])
