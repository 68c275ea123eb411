"""The manual as a whole: its links, and the lists that must be complete."""

import re
from pathlib import Path

import pytest

from vpack.gates import GATES

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]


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


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", prose(ROOT / "README.md")))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_public_name_is_in_the_reference():
    public = set(re.findall(r" as (\w+)", (ROOT / "core/vpack/__init__.pyi").read_text("utf-8")))
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", prose(ROOT / "docs/reference/api.md")))))
    assert public - listed == set()


def test_every_gate_of_a_build_has_a_remedy():
    table = prose(ROOT / "docs/reference/gates.md").split("## When a gate fails")[1].split("\n## ")[0]
    named = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    assert set(named) == {spec.name for spec in GATES} - {"files", "probes", "gated"}  # those are `vpack verify`'s
