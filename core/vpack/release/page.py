"""report.html."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

from vpack.files.text import json_text

RUNTIMES = {"portable": "vpack's portable runtime, not Core ML", "native": "Core ML on a Mac"}

if TYPE_CHECKING:
    from vpack.release.report import Report


def render_report(report: Report) -> str:
    return f'<!doctype html><meta charset="utf-8"><pre>{html.escape(json_text(report.to_json()))}</pre>'
