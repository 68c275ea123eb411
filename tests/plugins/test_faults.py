"""A plugin's mistake gets one error with its distribution and the cause, and harms no other language."""

import json

import pytest

import vpack
from support.cli import invoke, run

SOUND = """
import vpack, random, dataclasses
from support import tiny

@vpack.hookimpl
def fixture_texts():
    return tiny.TEXTS

@vpack.hookimpl
def resource_names(bundle, recipe):
    return vpack.standard_names("Qq", bundle, recipe)
"""


def answering(hook, answer):
    return f"{SOUND}\n@vpack.hookimpl\ndef {hook}:\n    return {answer}\n"


def naming(changes):
    names = "vpack.standard_names('Qq', bundle, recipe)"
    return answering("resource_names(bundle, recipe)", f"dataclasses.replace({names}, {changes})")


def loading(changes):
    return answering("load_bundle(source)", f"dataclasses.replace(vpack.load_source(source), {changes})")


def documents(*paths):
    return answering("client_documents()", f"[vpack.Document(path, b'') for path in {paths}]")


def states():
    return {plugin.code: plugin.error for plugin in vpack.list_plugins()}


BROKEN = {
    "No module named 'nowhere'": "import nowhere",
    "SyntaxError": "def (",
    "it called exit(0)": "import sys; sys.exit(0)",
    "unknown hook 'load_bundel'; did you mean 'load_bundle'?": answering("load_bundel()", None),
    "load_cases is not marked as a hook": SOUND + "def load_cases(path): ...",
    "{'sorce'}": answering("load_bundle(sorce)", None),
    "the argument source has a default value": answering("load_bundle(source=None)", None),
}
WRONG = {
    "type dict; it must be FixtureTexts": answering("fixture_texts()", {}),
    "ZeroDivisionError": answering("fixture_texts()", "1 / 0"),
    "FileNotFoundError": answering("fixture_texts()", "open('no such file.txt')"),
    "it called exit(3)": answering("fixture_texts()", "__import__('sys').exit(3)"),
    "type str; it must be Bundle": answering("load_bundle()", "'model'"),
    "rules: forbidden_ids.0 is wrong": loading("rules=vpack.TextRules(forbidden_ids=('pad',))"),
    "the weight blocks.0": loading("weights={}"),
    "type int; it must be TracedGraph": answering("trace_graph()", 1),
    "'../Up.json' is unsafe": naming("manifest='../Up.json'"),
    "'Resources/SAME' is a duplicate": naming("tokenizer='same', manifest='SAME'"),
    "'manifest.json' is a duplicate": naming("fixtures='manifest.json'"),
    "'causal_mask', which is not eligible": answering("select_quantizable()", ["causal_mask"]),
    "'final_norm.weight', which is not eligible": answering("select_quantizable()", ["final_norm.weight"]),
    "'../a' is unsafe": documents("../a"),
    "'A.json' is a duplicate": documents("a.json", "A.json"),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_plugin_that_cannot_load_is_listed_as_broken(install, tmp_path, message):
    install(BROKEN[message])
    result = invoke("build", "--lang", "qq", "--source", tmp_path, "--output", tmp_path / "out")
    assert result.exit_code == 2
    assert "vpack-qq 1.2" in result.stderr
    assert message in result.stderr
    assert states() == {"en": None, "ja": None, "qq": result.stderr.strip().removeprefix("error: "), "zh": None}
    assert "broken" in invoke("plugins", "list").stdout
    assert invoke("plugins", "check", "qq").exit_code == 1


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_answer_stops_the_build(install, tiny_source, tmp_path, message):
    install(WRONG[message])
    with pytest.raises(vpack.PluginError, match=r"plugin vpack-qq 1\.2") as raised:
        vpack.build("qq", source=tiny_source, output=tmp_path / "out", graphs="stateless")
    assert message in str(raised.value)
    assert [path.name for path in tmp_path.iterdir()] == ["site"]


def test_a_plugin_that_prints_does_not_spoil_the_lists_json(install):
    site = install("import os; print('hello'); os.write(1, b'hello')")
    result = run("plugins", "list", "--json", PYTHONPATH=str(site))
    assert [plugin["code"] for plugin in json.loads(result.stdout)["plugins"]] == ["en", "ja", "qq", "zh"]


def test_a_taken_code_names_both_claimants(install):
    install(SOUND, "ZH = vpack_qq")
    with pytest.raises(vpack.PluginError, match=r"claimed by both vpack-coreml \S+ and vpack-qq 1\.2"):
        vpack.load_language("zh")
    assert [(plugin.code, plugin.broken) for plugin in vpack.list_plugins()] == [
        ("en", False),
        ("ja", False),
        ("zh", True),
        ("zh", True),
    ]


@pytest.mark.parametrize(("entry", "broken"), [("qq = vpack-qq", ["qq"]), ("no equals sign", [])])
def test_damaged_metadata_hides_no_other_language(install, entry, broken):
    install(SOUND, entry)
    assert [code for code, error in states().items() if error] == broken
    assert vpack.load_language("ja").code == "ja"


def test_a_case_of_the_wrong_type_is_refused(install, tmp_path):
    install(answering("load_cases()", "[vpack.Case(id='1', context='', candidates='ab', answers=('a',))]"))
    with pytest.raises(vpack.PluginError, match=r"vpack-qq 1\.2.*candidates of case '1' is of type str"):
        list(vpack.load_language("qq").load_cases(tmp_path))


def test_the_suite_finds_an_answer_that_changes(install):
    install(naming("manifest=f'{random.random()}.json'"))
    result = vpack.testing.check_plugin("qq")
    assert (result.passed, result.checks[-1].name) == (False, "resource_names")
    assert "answered differently" in str(result)
    assert "build" in result.not_run


def test_the_suite_finds_a_selection_that_changes(install, tiny_source):
    install(answering("select_quantizable(eligible, asked=[])", "asked.append(1) or eligible[: len(asked)]"))
    result = vpack.testing.check_plugin("qq", source=tiny_source)
    assert (result.passed, result.checks[-1].name) == (False, "select_quantizable")


def test_the_suite_does_not_generate_a_model_to_cover_a_damaged_starter(install):
    install(answering("load_bundle()", "vpack.read_bundle(__import__('pathlib').Path('nowhere'))"))
    result = vpack.testing.check_plugin("qq")
    assert (result.passed, result.checks[-1].name) == (False, "load_bundle")
