"""report.html: one self-contained page, with no script."""

from __future__ import annotations

import json
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from vpack.errors import printable, shortened, size_text
from vpack.files.text import json_text
from vpack.release.page import charts, figures

if TYPE_CHECKING:
    from jinja2 import Template

    from vpack.release.report import Report

RUNTIMES = {"portable": "vpack's portable runtime, not Core ML", "native": "Core ML on a Mac"}


def render_report(report: Report) -> str:
    # From the JSON, so that a new report and one that was read back give the same page.
    document = json.loads(json_text(report.to_json(), indent=None))
    gates = {gate["name"]: gate for gate in document["gates"]}
    page = _template().render(report=document, gates=gates, runtimes=RUNTIMES, charts=charts, figures=figures)
    return "\n".join(map(printable, page.split("\n")))  # the escapes are plain text in HTML too


@cache
def _template() -> Template:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: files(__name__).joinpath(name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(size=size_text, number=figures.number, percent=figures.percent, shortened=shortened)
    return environment.get_template("report.html.jinja")
