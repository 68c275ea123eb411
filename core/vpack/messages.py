"""Formatting for people: counts, sizes, escaped text, tables and progress. Nothing here prints."""

import platform
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

RUNTIMES = {
    "portable": "vpack's portable runtime, not Core ML",
    "native": "Core ML on a Mac",
    "coreai": "Apple's Core AI runtime on this machine's CPU",
}
FOOTPRINT_PARTS = {
    "load": "peak while loading",
    "call": "largest call",
    "caches": "caches",
    "lexicon": "lexicon",
    "total": "total",
    "weights": "weights, not counted",
}


@dataclass(frozen=True)
class Step:
    """A progress update: the current stage, and how much of it is done if that can be counted."""

    stage: str
    done: int = 0
    total: int | None = None
    detail: str = ""
    """A figure to show beside it, such as a loss."""


Progress: TypeAlias = Callable[[Step], None]


def silent(step: Step) -> None:
    """Ignore a progress update."""


def prefixed(progress: Progress, name: str) -> Progress:
    """Pass on the progress of one part of a larger job."""
    return lambda step: progress(replace(step, stage=f"{name}: {step.stage}"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Sequence[str], most: int = 8) -> str:
    """Join items with commas, and count those after the first `most`."""
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def size_text(size: float) -> str:
    return f"{size / 1e6:,.2f} MB" if size >= 100_000 else f"{size / 1e3:,.1f} kB"


def passed_text(fits: bool | None) -> str:
    """Say "passed", with a caveat unless the model is known to fit a keyboard."""
    return "passed" + {True: "", False: ", but too large for a keyboard", None: ", with its memory unknown"}[fits]


def work_text(multiply_adds: int | None) -> str:
    if multiply_adds is None:
        return "unknown"
    return f"{multiply_adds / 1e6:,.1f} M" if multiply_adds >= 100_000 else f"{multiply_adds:,}"


def call_text(shapes: Mapping[str, Sequence[int]]) -> str:
    """State a call by the shapes of its inputs, with each shape written once."""
    names: dict[tuple[int, ...], list[str]] = {}
    for name, shape in shapes.items():
        names.setdefault(tuple(shape), []).append(name)
    return "; ".join(f"{', '.join(group)} {'×'.join(map(str, shape))}" for shape, group in names.items())


def printable(text: str) -> str:
    """Escape control characters, which may come from a model or a file."""
    return "".join(
        character if character.isprintable() or character in "\u3000\u200d\xa0" else ascii(character)[1:-1]
        for character in text
    )


def shortened(text: str, length: int = 60) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def table_lines(
    rows: Iterable[Sequence[object]], right: Container[int] = (), colours: Mapping[str, str] | None = None
) -> list[str]:
    """Align rows in columns. `right` numbers the right-aligned ones; `colours` maps a cell's text to its colour."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for row in rows:
        cells = (printable(str(cell)) for cell in row)
        table.add_row(*(Text.assemble((cell, (colours or {}).get(cell, ""))) for cell in cells))
    for number, column in enumerate(table.columns):
        column.justify = "right" if number in right else "left"
    # So wide that no cell is wrapped or cut.
    console = Console(width=1 << 24, height=1, force_terminal=True, color_system="standard", force_jupyter=False)
    with console.capture() as capture:
        console.print(table)
    return [line.rstrip(" ") for line in capture.get().split("\n") if line]


def describe_host() -> str:
    return f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"


def number_text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
