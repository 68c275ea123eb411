"""The manual as a whole: its links, and the lists that must be complete."""

import dataclasses
import re

import pytest

import vpack
from support.manual import GUIDES, ROOT
from vpack.gates import GATES

REFERENCE = ROOT / "docs/reference"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def linked_from(page):
    return {(page.parent / path).resolve() for path in re.findall(r"\]\((?!https:)([^)#]+\.md)", prose(page))}


def test_the_readme_or_the_references_index_links_to_every_page():
    linked = linked_from(ROOT / "README.md") | linked_from(REFERENCE / "README.md")
    assert set(ROOT.glob("docs/**/*.md")) <= linked


def test_a_reader_who_needs_only_a_keyboard_meets_nothing_else():
    index = (REFERENCE / "README.md").read_text("utf-8").split("## For a keyboard")[1].split("\n## ")[0]
    for page in (ROOT / "README.md", *GUIDES, *(REFERENCE / name for name in re.findall(r"\((\S+\.md)", index))):
        assert not re.findall(r"`(?:vpack )?choose|Core AI|coreai|[Hh]ash|(?i:sha-?256)", page.read_text("utf-8")), page


def test_types_are_described_and_not_linked_to_their_source():
    sections = [part.split("\n", 1) for part in prose(REFERENCE / "types.md").split("\n## ")[1:]]
    described = {name: text for name, text in sections if dataclasses.is_dataclass(getattr(vpack, name, None))}
    assert "WordRules" in described
    for name, text in described.items():
        listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE)))
        assert {field.name for field in dataclasses.fields(getattr(vpack, name))} <= set(listed), name
    assert not [page for page in PAGES if re.search(r"\]\([^)]*core/vpack", prose(page))]


def test_every_public_name_is_in_the_reference():
    public = set(re.findall(r" as (\w+)", (ROOT / "core/vpack/__init__.pyi").read_text("utf-8")))
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", prose(REFERENCE / "api.md")))))
    assert public - listed == set()


def test_every_gate_of_a_build_has_a_remedy():
    table = prose(REFERENCE / "gates.md").split("## When a gate fails")[1].split("\n## ")[0]
    named = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    assert set(named) == {spec.name for spec in GATES} - {"files", "probes", "gated"}  # those are `vpack verify`'s
