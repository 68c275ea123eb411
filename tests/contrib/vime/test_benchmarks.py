"""The benchmark folders that `load_cases` reads."""

import json

import pytest

import vpack
import vpack_ja_v2
import vpack_zh_v1
from support.vimeml import edit, sha256, write

AJIMEE = [("7", "ハシ", "川に", ["橋"], ["箸", "橋", "箸"]), ("9", "アツイ", "", ["暑い", "熱い"], [])]


@pytest.fixture
def ajimee(tmp_path):
    (results := tmp_path / "ajimee-results").mkdir()
    items, inputs, mapped, converted = [], [], [], []
    for index, query, context, answers, outputs in AJIMEE:
        items.append({"index": index, "input": query, "context_text": context, "expected_output": answers})
        inputs.append({"query": query, "answer": answers, "left_context": context})
        mapped.append(row := {"id": f"ajimee:{index}", "query": query, "left_context": context, "answers": answers})
        converted.append(row | {"left_context": context or None, "outputs": [{"text": text} for text in outputs]})
    files = {"evaluation_items.json": items, "ajimee-input.json": inputs, "case-map.json": mapped}
    for name, rows in files.items():
        write(tmp_path / name, rows)
    write(results / "ajimee-input.json", inputs)
    write(results / "azookey-candidates.json", {"n_best": 20, "items": converted})
    hashes = {name: sha256(tmp_path / name) for name in files}
    manifest = {"format": "ajimee_anco_input_v1", "status": "complete"}
    write(
        tmp_path / "manifest.json",
        manifest | {"source_sha256": hashes.pop("evaluation_items.json"), "files_sha256": hashes},
    )
    return tmp_path


def test_ajimee_cases(ajimee):
    expected = [
        vpack.Case(id="ajimee:7", context="川に", candidates=("箸", "橋"), answers=("橋",)),
        vpack.Case(id="ajimee:9", context="", candidates=(), answers=("暑い", "熱い")),
    ]
    assert vpack_ja_v2.load_cases(ajimee) == expected
    write(ajimee / "manifest.json", {"format": "ime_expanded_azookey_export_v1", "split": "development"})
    (ajimee / "case-map.json").unlink()
    assert vpack_ja_v2.load_cases(ajimee) == expected


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("manifest.json", lambda it: it.update(format="ime_expanded_azookey_export_v1", split="Blind"), "blind split"),
        ("manifest.json", lambda it: it.update(format="ime_expanded_azookey_export_v1"), "split is missing"),
        ("manifest.json", lambda it: it.update(status="running"), "status"),
        ("evaluation_items.json", list.pop, "evaluation_items.json: wrong checksum"),
        ("case-map.json", list.pop, "case-map.json: wrong checksum"),
        ("ajimee-results/ajimee-input.json", list.pop, "differs from"),
        ("ajimee-results/azookey-candidates.json", lambda it: it["items"].pop(), "has 1 items"),
        ("ajimee-results/azookey-candidates.json", lambda it: it["items"].reverse(), "item 1 of items: query"),
        ("ajimee-results/azookey-candidates.json", lambda it: it["items"][1].update(left_context="夏"), "left_context"),
        (
            "ajimee-results/azookey-candidates.json",
            lambda it: it["items"][0]["outputs"].append({}),
            "item 4 of outputs",
        ),
    ],
)
def test_bad_ajimee_folders(ajimee, name, change, message):
    edit(ajimee / name, change)
    with pytest.raises(vpack.InputError, match=message):
        vpack_ja_v2.load_cases(ajimee)


def write_lines(path, rows):
    """As Windows saves them."""
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "utf-8-sig", newline="\r\n")


def item(name, **changes):
    fields = {"split": "development", "source": "kdconv", "left_context": "请", "target": "注意", "alternatives": []}
    return {"id": name, **fields, "keys_abbrev": None, **changes}


def pool(name, *texts):
    return {"id": name, "candidates": [{"text": text} for text in texts]}


@pytest.fixture
def standard(tmp_path):
    write(tmp_path / "manifest.json", {"version": "ime-standard-zh-v1-r1"})
    second = item("b", source="crosswoz", target="他很喜欢", alternatives=["她很喜欢"], keys_abbrev="thxh")
    write_lines(tmp_path / "items.jsonl", [item("a"), item("secret", split="blind"), second])
    write_lines(tmp_path / "pool-full.jsonl", [pool("b"), pool("secret", "甲"), pool("a", "主意", "注意")])
    write_lines(tmp_path / "pool-abbrev.jsonl", [pool("b", "她很喜欢")])
    write_lines(tmp_path / "overlap" / "overlap.jsonl", [{"id": "b"}])
    return tmp_path


def test_standard_cases_leave_out_the_blind_split(standard):
    first, second = vpack_zh_v1.load_cases(standard)
    groups = ("source:kdconv", "length:2-3", "without_overlap")
    assert first == vpack.Case(id="a", context="请", candidates=("主意", "注意"), answers=("注意",), groups=groups)
    assert (second.candidates, second.answers) == ((), ("他很喜欢", "她很喜欢"))
    assert second.groups == ("source:crosswoz", "length:4-6")


def test_a_pool_file_chooses_its_track(standard):
    [case] = vpack_zh_v1.load_cases(standard / "pool-abbrev.jsonl")
    assert (case.id, case.candidates) == ("b", ("她很喜欢",))


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("items.jsonl", [item("a", split="blind")], "only the blind split"),
        ("items.jsonl", [item("a"), item("b", split="test")], "line 3: split is 'test'"),
        ("items.jsonl", [item("a"), item("a")], "line 3: the id 'a' is used twice"),
        ("items.jsonl", [item("a", target=None)], "line 1: target is missing"),
        ("items.jsonl", [item("a", left_context=None)], "line 1: left_context is missing"),
        ("items.jsonl", [{"items": [item("a")]}], "wraps rows in 'items'"),
        ("items.jsonl", [], "has no items"),
        ("pool-full.jsonl", [pool("a")], "no pool for 1 of the 2 items, first 'b'"),
        ("pool-full.jsonl", [pool("a"), "b"], "line 3: holds a JSON str"),
        ("manifest.json", [{"version": "ime-standard-zh-v2"}], "ime-standard-zh-v1-r1"),
    ],
)
def test_bad_standard_folders(standard, name, rows, message):
    write_lines(standard / name, rows)
    with pytest.raises(vpack.InputError, match=message):
        vpack_zh_v1.load_cases(standard)


def test_other_paths_are_left_to_the_default(standard):
    assert vpack_ja_v2.load_cases(standard) is None
    assert vpack_zh_v1.load_cases(standard / "items.jsonl") is None
