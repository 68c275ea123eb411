"""Ranking cases from an AJIMEE folder: the benchmark's items, with the azooKey converter's candidates."""

from dataclasses import dataclass
from pathlib import Path

import vpack

HASHED_FORMATS = ("ajimee_anco_input_v1", "ime_development_anco_input_v1")
EXPANDED_FORMAT = "ime_expanded_azookey_export_v1"
MANIFEST, ITEMS, CASE_MAP, INPUT = "manifest.json", "evaluation_items.json", "case-map.json", "ajimee-input.json"
RESULTS, CANDIDATES = "ajimee-results", "azookey-candidates.json"
_RERUN = f"run the converter again on this folder's {INPUT}"


@dataclass(frozen=True)
class _Item:
    id: str
    query: str
    context: str
    answers: list[str]


def read_cases(folder: Path) -> list[vpack.Case] | None:
    """Read the cases, or return None if the path is not an AJIMEE folder."""
    if not (folder / MANIFEST).is_file():
        return None
    manifest = vpack.Fields(vpack.read_json(folder / MANIFEST), folder / MANIFEST)
    if (name := manifest.values.get("format")) not in (*HASHED_FORMATS, EXPANDED_FORMAT):
        return None
    split = manifest.get("split", str) if name == EXPANDED_FORMAT else manifest.optional("split", str) or ""
    if split.strip().lower() == "blind":
        raise vpack.InputError(
            f"{manifest.origin}: this is the blind split, which must stay unseen while choosing a model or a recipe; "
            "use the development split"
        )
    if name in HASHED_FORMATS:
        _check_hashes(folder, manifest)
    items, path = _read_items(folder), folder / RESULTS / CANDIDATES
    if not path.exists():
        raise vpack.InputError(f"{path}: no such file; run the converter on {INPUT}, and put its results there")
    _check_same_input(folder)
    results = vpack.Fields(vpack.read_json(path), path, _RERUN).tables("items")
    if len(results) != len(items):
        raise vpack.InputError(f"{path}: has {len(results)} items, but the benchmark has {len(items)}; {_RERUN}")
    return list(map(_case, items, results))


def _check_hashes(folder: Path, manifest: vpack.Fields) -> None:
    manifest.expect("status", "complete")
    for name, sha256 in ({ITEMS: manifest.get("source_sha256", str)} | manifest.get("files_sha256", dict)).items():
        vpack.check_file(vpack.path_inside(folder, name), str(sha256), MANIFEST)


def _check_same_input(folder: Path) -> None:
    paths = (folder / INPUT, folder / RESULTS / INPUT)
    if all(path.exists() for path in paths):
        ours, theirs = ([row.values for row in vpack.read_tables(path)] for path in paths)
        if ours != theirs:
            raise vpack.InputError(f"{paths[1]}: differs from {paths[0]}, so the results are not for it; {_RERUN}")


def _read_items(folder: Path) -> list[_Item]:
    """Read the case map, which has the ids, or else the items that it is derived from."""
    mapped = (folder / CASE_MAP).exists()
    query, context, answers = (
        ("query", "left_context", "answers") if mapped else ("input", "context_text", "expected_output")
    )
    items: dict[str, _Item] = {}
    for row in vpack.read_tables(folder / (CASE_MAP if mapped else ITEMS)):
        row.refuse_wrapper(query)
        name = row.get("id", str) if mapped else f"ajimee:{row.get('index', object)}"
        if name in items:
            raise row.error(f"the id {name!r} is used twice")
        items[name] = _Item(name, row.get(query, str), row.optional(context, str) or "", row.list_of(answers, str))
        if not items[name].answers:
            raise row.error(f"{answers} is empty")
    return list(items.values())


def _case(item: _Item, result: vpack.Fields) -> vpack.Case:
    # Results carry no ids, so only their order and their content tie them to the items.
    result.expect("query", item.query, f"that of {item.id} is")
    result.expect("answers", item.answers, f"those of {item.id} are")
    if (context := result.optional("left_context", str) or "") != item.context:
        raise result.error(f"left_context is {context!r}, but that of {item.id} is {item.context!r}")
    return vpack.Case(
        id=item.id,
        context=item.context,
        # A converter can reach one text by two paths; it counts once, at its best place.
        candidates=tuple(dict.fromkeys(output.get("text", str) for output in result.tables("outputs"))),
        answers=tuple(item.answers),
        reading=item.query,
    )
