"""What a release made public stays: additions pass, and removals fail. The .txt files here are never edited."""

from pathlib import Path

import pytest

from support import surface

RELEASED = {fact for path in Path(__file__).parent.glob("*.txt") for fact in path.read_text("utf-8").splitlines()}
PRINTED = {fact for fact in RELEASED if fact.startswith("json ")}


def test_names_signatures_hooks_flags_and_config_keys_stay():
    current = surface.python_facts() | surface.command_facts() | surface.config_facts()
    assert surface.broken_promises(RELEASED - PRINTED, current) == []


@pytest.mark.slow
def test_the_keys_that_commands_print_stay(tmp_path):
    assert surface.broken_promises(PRINTED, surface.json_facts(tmp_path)) == []


@pytest.mark.parametrize(
    ("removed", "added", "breaks"),
    [
        ("name vpack.score", None, True),
        ("vpack.score(context) at 1", "vpack.score(context) at 2", True),
        ("command vpack build --merge", None, True),
        ("config limits.mean_kl", None, True),
        ("json score: .calls", None, True),
        (None, "required vpack.score(reading)", True),
        (None, "required vpack.Usage(calls)", True),
        (None, "required command vpack score --reading VALUE", True),
        (None, "required config backend", True),
        ("required vpack.score(context)", "vpack.score(context) defaults", False),
        (None, "vpack.score(reading) defaults to None", False),
        (None, "required vpack.brand_new(text)", False),
        (None, "required command vpack brand-new argument 0", False),
    ],
)
def test_what_counts_as_a_break(removed, added, breaks):
    assert removed in {*RELEASED, None}
    assert bool(surface.broken_promises(RELEASED, ((RELEASED - {removed}) | {added}) - {None})) == breaks
