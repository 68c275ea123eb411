import os

import pytest

from support import tiny

PLUGIN = """
from dataclasses import replace
from pathlib import Path

import vpack
from support import tiny


@vpack.hookimpl
def fixture_texts():
    return replace(tiny.TEXTS, prompts=(Path(__file__).with_name("prompt.txt").read_text(),))


@vpack.hookimpl
def resource_names(bundle, recipe):
    return vpack.standard_names("Tiny", bundle, recipe)
"""


@pytest.fixture
def plugin(tmp_path_factory, monkeypatch, request):
    """Installs the tiny language as `xx`, for this process and its children, and gives its package's folder."""
    site = tmp_path_factory.mktemp("site")
    (package := site / f"vpack_{site.name}").mkdir()
    (package / "__init__.py").write_text(PLUGIN)
    (package / "prompt.txt").write_text(tiny.TEXTS.prompts[0])
    (info := site / "vpack_xx-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: vpack-xx\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[vpack.languages]\nxx = {package.name}\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", f"{site}{os.pathsep}{request.config.rootpath / 'tests'}", prepend=os.pathsep)
    return package
