"""`build --config`: the targets of a config file. One that fails does not stop the others."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vpack.config.file import ConfigTarget, SwiftTable, read_config, read_swift_table
from vpack.errors import InputError, VpackError, explained
from vpack.io.folders import SWIFT_FORMAT, check_destination
from vpack.messages import Progress, prefixed, silent
from vpack.plugins.discovery import require_language
from vpack.types import RESOURCES

if TYPE_CHECKING:
    from vpack.building.job import Built
    from vpack.commands.swift import SwiftPackage


@dataclass(frozen=True)
class TargetResult:
    name: str
    output: Path
    built: Built | None = None
    error: VpackError | None = None


@dataclass(frozen=True)
class ConfigResult:
    targets: tuple[TargetResult, ...]
    collisions: tuple[str, ...]
    """Resources of one name but different content, which one app cannot bundle together."""
    shared: tuple[str, ...] = ()
    """Resources of one name and the same content, which an app bundles once."""
    swift: SwiftPackage | None = None
    """The package of the `[swift]` table. If it was not written, one of the next two says why."""
    swift_error: VpackError | None = None
    swift_waits_for: tuple[str, ...] = ()
    """Its targets that failed, or that this run left out."""

    @property
    def exit_status(self) -> int:
        """Return 2 if a target had bad input, else 1 for a failed gate or a collision, else 0."""
        errors = (self.swift_error, *(target.error for target in self.targets))
        return max(int(bool(self.collisions)), *(error.exit_status if error else 0 for error in errors))


def build_config(
    config: Path | str, targets: Sequence[str] = (), *, progress: Progress = silent, **flags: Any
) -> ConfigResult:
    """Build the named targets, or all. `flags` override the file; `output` is the parent folder of the targets."""
    chosen, swift = read_config(Path(config), flags, targets), read_swift_table(Path(config))
    for target in chosen:
        try:
            require_language(target.settings.lang, target.settings.source is not None)
        except InputError as error:
            raise InputError(f"{target.origin}.lang: {error}") from None
    inputs = [Path(config), *(path for target in chosen for path in target.settings.inputs.values())]
    if swift:
        _require_core_ml([target for target in chosen if target.name in swift.targets])
        check_destination(swift.output, True, inputs, SWIFT_FORMAT)
    results = tuple(_build_target(target, inputs, progress) for target in chosen)
    collisions, shared = (tuple(_shared_names(results, alike)) for alike in (False, True))
    result = ConfigResult(results, collisions, shared)
    return _with_swift_package(result, swift, chosen, progress) if swift else result


def _require_core_ml(in_swift: Sequence[ConfigTarget]) -> None:
    for target in in_swift:
        if not (backend := target.settings.parsed_backend).has_clients:
            raise InputError(
                f"{target.origin}: builds for {backend.title}, and [swift] is for Core ML releases; "
                "list the Core ML targets in swift.targets, or remove [swift]"
            )


def _with_swift_package(
    result: ConfigResult, table: SwiftTable, chosen: Sequence[ConfigTarget], progress: Progress
) -> ConfigResult:
    built = {target.name: target.output for target in result.targets if target.built}
    if waiting := tuple(name for name in table.targets if name not in built):
        return replace(result, swift_waits_for=waiting)
    from vpack.commands.swift import swift

    force = any(target.settings.force for target in chosen if target.name in table.targets)
    try:
        return replace(
            result, swift=swift(map(built.__getitem__, table.targets), table.output, force=force, progress=progress)
        )
    except VpackError as error:
        return replace(result, swift_error=error)


def _build_target(target: ConfigTarget, inputs: Sequence[Path], progress: Progress) -> TargetResult:
    # Imported here, so that a mistake in the config is reported sooner.
    from vpack.building.job import BuildJob
    from vpack.building.publish import publish

    result = TargetResult(target.name, target.settings.destination)
    try:
        return replace(result, built=publish(BuildJob(target.settings, prefixed(progress, target.name)), keep=inputs))
    except Exception as error:
        if (failure := explained(error)) is not error:
            logging.getLogger(__name__).debug("target %s crashed", target.name, exc_info=True)
            failure.__cause__ = error
        return replace(result, error=failure)


def _shared_names(results: Sequence[TargetResult], alike: bool) -> Iterator[str]:
    """Yield a message for each pair of targets with same-named resources: equal in content if `alike`, else not."""

    def resources(built: Built) -> dict[str, tuple[str, list[object]]]:
        """Map each name in Resources/, case-folded as on a Mac, to its spelling and content."""
        found: dict[str, tuple[str, list[object]]] = {}
        for path, record in built.manifest.files_under(RESOURCES).items():
            name, _, inner = path.partition("/")
            found.setdefault(name.casefold(), (name, []))[1].append((inner, record))
        return found

    listed = [(result.name, resources(result.built)) for result in results if result.built]
    for (first, ours), (second, theirs) in combinations(listed, 2):
        both = (key for key in ours if key in theirs and (ours[key][1] == theirs[key][1]) == alike)
        if names := ", ".join(ours[key][0] for key in both):
            yield f"targets {first} and {second} both write {names}, " + (
                "with the same content; bundle one copy"
                if alike
                else "with different content, so the names collide in an app; set resource_names in one of them"
            )
