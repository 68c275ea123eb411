"""What docs/architecture.md promises of the source, beyond the import rules in pyproject.toml."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

import vpack
from support import tiny
from vpack.backends import MODEL_SUFFIXES
from vpack.backends.coreml import CoreML
from vpack.gates import GATES
from vpack.graphs import GRAPH_ROLES
from vpack.graphs.module import graph_module

ROOT = Path(__file__).parents[1]
CORE = ROOT / "core/vpack"
SOURCES = {path.relative_to(CORE).as_posix(): path.read_text("utf-8") for path in CORE.rglob("*.py")}
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def test_no_two_classes_have_one_name():
    nodes = (node for text in SOURCES.values() for node in ast.walk(ast.parse(text)))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_merged_functions_get_distinct_names():
    names = [graph if role == "main" else role for graph, roles in GRAPH_ROLES.items() for role in roles]
    assert len(set(names)) == len(names)


def test_only_a_back_end_knows_its_suffixes():
    knowing = {name for name, text in SOURCES.items() if any(suffix in text for suffix in MODEL_SUFFIXES)}
    assert [name for name in knowing if not name.startswith(("backends/coreml/", "backends/coreai/", "runtime/"))] == []


def test_the_page_lists_every_part_and_gate_and_names_real_files():
    tree = PAGE.split("## The tree")[1].split("```")[1]
    listed = {name for line in tree.splitlines() if line[:1].isalpha() for name in re.findall(r"\w+", line[:20])}
    assert listed == {name.partition("/")[0].removesuffix(".py") for name in SOURCES} - {"__init__", "__main__"}
    flow = PAGE.split("## Data flow")[1].split("```")[1]
    assert [spec.name for spec in GATES if spec.judges is not vpack.Release and spec.name not in flow] == []
    paths = re.findall(r"`(\w+/[\w/.]*)`", PAGE)
    assert [path for path in paths if not ((CORE / path).exists() or (ROOT / path).exists())] == []


@pytest.mark.parametrize("graph", GRAPH_ROLES)
def test_a_traced_graph_carries_its_eager_module(graph):
    role = GRAPH_ROLES[graph][0]
    module = graph_module(vpack.Decoder(tiny.CONFIG, vpack.random_weights(tiny.CONFIG)), graph, role)
    assert vpack.trace_module(module, vpack.graph_signature(tiny.CONFIG, graph, role)).eager is module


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
