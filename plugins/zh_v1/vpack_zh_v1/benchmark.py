"""Ranking cases from a standard-ime-zh folder: the development split of its full or its abbreviated track."""

from collections.abc import Collection, Iterator
from pathlib import Path

import vpack

VERSION = "ime-standard-zh-v1-r1"
MANIFEST, ITEMS, OVERLAP = "manifest.json", "items.jsonl", "overlap/overlap.jsonl"
FULL, ABBREVIATED = "pool-full.jsonl", "pool-abbrev.jsonl"
_LENGTHS = ((2, 3), (4, 6), (7, 12))


def read_cases(path: Path) -> list[vpack.Case] | None:
    """Read the full track of a folder, or the track of a pool file in it. Return None for any other path."""
    folder, track = (path.parent, path.name) if path.name in (FULL, ABBREVIATED) else (path, FULL)
    if not (folder / MANIFEST).is_file():
        return None
    manifest = vpack.Fields(vpack.read_json(folder / MANIFEST), folder / MANIFEST, "use that version of the benchmark")
    if not str(manifest.values.get("version")).startswith("ime-standard-zh"):
        return None
    manifest.expect("version", VERSION, "this plugin reads")

    items = _development_items(folder / ITEMS)
    if track == ABBREVIATED:
        items = {name: item for name, item in items.items() if item.values.get("keys_abbrev") is not None}
    pools = _read_pools(folder / track, items)
    has_overlap = (folder / OVERLAP).exists()
    overlap = {row.get("id", str) for row in vpack.read_tables(folder / OVERLAP)} if has_overlap else None
    return [
        vpack.Case(
            id=name,
            context=item.get("left_context", str),
            candidates=pools[name],
            answers=_answers(item),
            groups=tuple(_groups(name, item, overlap)),
        )
        for name, item in items.items()
    ]


def _by_id(path: Path, key: str) -> Iterator[tuple[str, vpack.Fields]]:
    seen = set()
    for row in vpack.read_tables(path):
        row.refuse_wrapper(key)
        if (name := row.get("id", str)) in seen:
            raise row.error(f"the id {name!r} is used twice")
        seen.add(name)
        yield name, row


def _development_items(path: Path) -> dict[str, vpack.Fields]:
    items, blind = {}, 0
    for name, row in _by_id(path, "split"):
        split = row.get("split", str).strip().lower()
        if split == "development":
            items[name] = row
        elif split == "blind":
            blind += 1
        else:
            raise row.error(f"split is {split!r}, not development or blind")
    if blind and not items:
        raise vpack.InputError(
            f"{path}: has only the blind split, which must stay unseen while choosing a model or a recipe; "
            "use a folder with development items"
        )
    if not items:
        raise vpack.InputError(f"{path}: has no items; copy it again")
    return items


def _read_pools(path: Path, wanted: Collection[str]) -> dict[str, tuple[str, ...]]:
    pools = {
        name: tuple(candidate.get("text", str) for candidate in row.tables("candidates"))
        for name, row in _by_id(path, "candidates")
        if name in wanted
    }
    if missing := [name for name in wanted if name not in pools]:
        raise vpack.InputError(
            f"{path}: has no pool for {len(missing)} of the {len(wanted)} items, first {missing[0]!r}; copy it again"
        )
    return pools


def _answers(item: vpack.Fields) -> tuple[str, ...]:
    alternatives = item.list_of("alternatives", str) if item.optional("alternatives", list) else []
    return tuple(dict.fromkeys([item.get("target", str), *alternatives]))


def _groups(name: str, item: vpack.Fields, overlap: Collection[str] | None) -> Iterator[str]:
    yield f"source:{item.get('source', str).strip().lower()}"
    yield from (f"length:{low}-{high}" for low, high in _LENGTHS if low <= len(item.get("target", str)) <= high)
    if stratum := item.optional("stratum", str):
        yield f"stratum:{stratum}"
    if overlap is not None and name not in overlap:
        yield "without_overlap"
