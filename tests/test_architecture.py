"""What docs/architecture.md promises of the source, beyond the import rules in pyproject.toml."""

import re
from pathlib import Path

import vpack
from support import tiny
from vpack.backends import MODEL_SUFFIXES
from vpack.backends.coreml import CoreML
from vpack.graphs import GRAPH_ROLES

ROOT = Path(__file__).parents[1]
CORE = ROOT / "core/vpack"
SOURCES = {path.relative_to(CORE).as_posix(): path.read_text("utf-8") for path in CORE.rglob("*.py")}


def test_merged_functions_get_distinct_names():
    names = [graph if role == "main" else role for graph, roles in GRAPH_ROLES.items() for role in roles]
    assert len(set(names)) == len(names)


def test_only_a_back_end_knows_its_suffixes():
    knowing = {name for name, text in SOURCES.items() if any(suffix in text for suffix in MODEL_SUFFIXES)}
    assert [
        name for name in knowing if not name.startswith(("backends/coreml/", "backends/coreai/", "runtime.py"))
    ] == []


def test_the_page_names_real_files():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    assert paths
    assert [path for path in paths if not ((CORE / path).exists() or (ROOT / path).exists())] == []


def test_a_build_goes_through_its_back_end_alone(tiny_source, tmp_path, monkeypatch):
    opened = []

    class Other(CoreML):
        name, package_suffix = "other", ".other"

        def open(self, path, *rest):
            opened.append(path.name)
            return super().open(path, *rest)

    monkeypatch.setattr("vpack.backends.BACKENDS", (CoreML(), Other()))
    built = tiny.build(tiny_source, tmp_path / "out", graphs="kv", backend="other")
    assert built.manifest.graphs["kv"].path == "Resources/TinyKVINT8.other"
    opened.clear()
    assert vpack.verify(built.output).passed
    assert set(opened) == {"TinyKVINT8.other"}
