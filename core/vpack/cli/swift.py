"""`vpack swift`, and the hidden command that runs a package's predictions on Linux."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

import vpack
from vpack.cli.command import Force, Json, command
from vpack.cli.output import Output, print_notes, shell_path, showing_progress
from vpack.messages import size_text


def swift(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Releases, or the folder of a config's targets.")
    ],
    output: Annotated[Path, typer.Option(metavar="PACKAGE", help="The package's folder.")],
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write one Swift package that runs the releases in an app."""
    with command(as_json) as out:
        with showing_progress() as progress:
            package = vpack.swift(folders, output, force=force, progress=progress)
        if as_json:
            out.json(package)
        else:
            print_swift_package(out, package)


def swift_predictor(protocol: Annotated[int, typer.Option()]) -> None:
    """Run the predictions that a Swift package's stand-in for Core ML sends."""
    replies = sys.stdout.buffer
    with command():
        from vpack.clients.swift.predictor import serve_predictions

        serve_predictions(protocol, sys.stdin.buffer, replies)


def print_swift_package(out: Output, package: vpack.SwiftPackage) -> None:
    out.line(f"{'Up to date:' if package.up_to_date else 'Wrote'} {package.output}, a Swift package", bold=True)
    rows = [
        (
            each.name,
            each.model_version,
            each.ranking_graph,
            each.completion_graph or "-",
            *map(size_text, (each.bytes, each.memory)),
        )
        for each in package.models
    ]
    out.table(
        [("model", "version", "ranking graph", "completion graph", "size in the app", "estimated memory"), *rows],
        right=[4, 5],
    )
    print_notes(out, package.notes)
    out.line("Next", bold=True)
    out.table(
        [
            ("test it", f"swift test --package-path {shell_path(package.output)}"),
            ("in Xcode", "add the folder as a local package, and its library VPackModels to your target"),
            ("in Swift", "import VPackModels"),
            ("", f'let model = try LanguageModel.shared("{package.models[0].name}")'),
            ("", "then call model.complete, model.convert or model.rank"),
            ("in a keyboard", f"use a Suggester, as {shell_path(package.output / 'README.md')} shows"),
        ]
    )
