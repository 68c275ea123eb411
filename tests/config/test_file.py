import codecs
import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import invoke
from vpack.config.file import read_config
from vpack.config.settings import parse_size
from vpack.errors import InputError

CONFIG = """\
[defaults]
recipe = "int4-b32"
limits = { mean_kl = 0.1, top1_agreement = 0.5 }
overrides = { "*" = "int4-channel" }

[targets.one]
lang = "ja"
source = "models/ja"
max_size = "15MB"
merge = true
limits.mean_kl = 0.2
overrides = { "token_*" = "int8-b32" }

[targets.two]
lang = "zh"
source = "hf:Org/Name"
graphs = "rank,kv"
"""


def read(folder, content=CONFIG, chosen=(), **flags):
    (path := folder / "release.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return {target.name: target.settings for target in read_config(path, flags, chosen)}


def test_a_target_overrides_the_defaults_key_by_key(tmp_path):
    one, two = read(tmp_path).values()
    assert (one.recipe, one.max_size, one.limits.mean_kl, one.limits.top1_agreement) == ("int4-b32", 15e6, 0.2, 0.5)
    assert str(one.parsed_recipe.override("token_embedding.weight")) == "int8-b32"
    assert (one.source, one.output) == (str(tmp_path / "models/ja"), Path("dist/one"))
    assert (two.parsed_source.hub, two.graphs, two.limits.mean_kl) == ("Org/Name", ("kv", "rank"), 0.1)


def test_an_fp32_target_does_not_inherit_the_calibration_text(tmp_path):
    content = '[defaults]\nlang = "zh"\ncalibration = "a.txt"\n[targets.exact]\nrecipe = "FP32"\n[targets.small]\n'
    assert [each.calibration for each in read(tmp_path, content).values()] == [None, tmp_path / "a.txt"]
    assert list(read(tmp_path, content, chosen="small")) == ["small"]


def test_flags_override_the_file_and_are_not_relative_to_it(tmp_path):
    (one,) = read(tmp_path, chosen=["ONE", "one"], recipe="fp32", merge=False, source="mine", output="out").values()
    assert (one.recipe, one.merge, one.source, one.output) == ("fp32", False, "mine", Path("out/one"))
    with pytest.raises(InputError, match=r"^--recipe: unknown recipe"):
        read(tmp_path, recipe="int9")


def test_lang_may_not_turn_a_target_into_another_language(tmp_path):
    with pytest.raises(InputError, match=r"targets\.two is for 'zh', not --lang ja; choose targets with --target"):
        read(tmp_path, lang="ja")
    assert list(read(tmp_path, chosen=["one"], lang="JA")) == ["one"]


def test_a_pattern_without_quotes_is_explained(tmp_path):
    with pytest.raises(InputError, match="put the whole pattern in quotes"):
        read(tmp_path, CONFIG.replace('"token_*"', "token_embedding.weight"))


def test_a_flag_may_complete_the_file(tmp_path):
    assert list(read(tmp_path, CONFIG.replace('"int4-b32"', '"auto"'), ["one"], max_size="9MB")) == ["one"]


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CONFIG.encode(),
        CONFIG.encode("utf-16"),
        CONFIG.replace("\n", "\r\n"),
        CONFIG.replace("\n", "\r"),
        CONFIG.replace("\n", " \t\n\n").rstrip(),
        CONFIG.replace('"ja"', '"JA "').replace("int4-b32", "INT4-B32").replace("15MB", "15 mb"),
        CONFIG.replace('"rank,kv"', '["KV", " Rank"]'),
    ],
    ids=["bom", "utf-16", "crlf", "cr", "spaces", "case", "list"],
)
def test_as_editors_save_it(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_size", "max-size", "targets.one.max-size: unknown key 'max-size'; did you mean 'max_size'"),
        ('lang = "ja"', 'Lang = "ja"', "targets.one.Lang: unknown key 'Lang'; did you mean 'lang'"),
        ('lang = "ja"', "", "targets.one.lang: is missing"),
        ("{ mean_kl", "{ mean_k", "defaults.limits.mean_k: unknown key 'mean_k'; did you mean 'mean_kl'"),
        ("[defaults]", "[default]", "unknown key 'default'; did you mean 'defaults'"),
        ("[defaults]", "", "unknown key 'recipe'; put it under [defaults]"),
        ("[targets.one]", "[[targets.one]]", "targets.one must be a table"),
        ("[targets.one]", '[targets."../one"]', "not a plain folder name"),
        ("[targets.one]", "[targets.TWO]", "would share a folder on a Mac"),
        ('"int4-b32"', '"int4-b"', "defaults.recipe: unknown recipe 'int4-b'; did you mean 'int4-b32'"),
        ('"int4-b32"', '"auto"', "targets.two: the recipe auto needs a budget"),
        ('"15MB"', "15", "targets.one.max_size: 15 is only 15 bytes; add a unit"),
        ("0.5", "95", "defaults.limits.top1_agreement: is 95; it must be less than or equal to 1"),
        ("0.2", "nan", "targets.one.limits.mean_kl: is nan"),
        ("true", '"true"', "targets.one.merge: is 'true'; it must be true or false, without quotes"),
        ("merge = true", "model_version = 2.10", "targets.one.model_version: is 2.1; it must be text in quotes"),
        ("merge = true", 'source_sha256 = "abc"', "targets.one.source_sha256: 'abc' is not a SHA-256"),
        ("merge = true", 'resource_names.kv = "../A"', "targets.one.resource_names.kv: '../A' is not a plain file"),
        ("merge = true", 'resource_names.tokeniser = "A"', "did you mean 'tokenizer'"),
        ('"models/ja"', '" "', "targets.one.source: is empty"),
        ('"models/ja"', r'"models\new"', "write paths with '/'"),
        ('"models/ja"', r'"models\ja"', "'/' in paths"),
        (
            '"models/ja"',
            "models/ja",
            "line 8: not valid TOML (Invalid value) in 'source = models/ja'; write key = value",
        ),
        ("true", "True", "true or false in lower case"),
        ('"ja"', "“ja”", "replace '“' with its plain ASCII form"),
        ("merge = true", "merge =\u3000true", r"replace '\u3000' with its plain ASCII form"),
        ("merge = true", "merge: true", "write key = value"),
        ("merge = true", 'lang = "ja"', "it is given twice"),
        (CONFIG, "", "has no target"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named_with_its_file_and_place(tmp_path, old, new, message):
    with pytest.raises(InputError) as caught:
        read(tmp_path, CONFIG.replace(old, new))
    assert str(caught.value).startswith(str(tmp_path / "release.toml"))
    assert message in str(caught.value)


def test_the_whole_file_is_checked_whatever_is_chosen_or_overridden(tmp_path):
    with pytest.raises(InputError, match=r"targets\.two\.graphs: unknown graph 'rnak'"):
        read(tmp_path, CONFIG.replace("rank", "rnak"), ["one"])
    with pytest.raises(InputError, match=r"targets\.one\.max_size"):
        read(tmp_path, CONFIG.replace("15MB", "big"), max_size="1MB")
    with pytest.raises(InputError, match="has no target 'tow'; did you mean 'two'"):
        read(tmp_path, chosen=["tow"])


def test_a_language_that_is_not_installed_is_found_before_any_work(tmp_path):
    read(tmp_path, '[targets.a]\nlang = "ja"\n[targets.b]\nlang = "jp"')
    result = invoke("build", "--config", tmp_path / "release.toml", "--output", tmp_path / "out", "--json")
    assert result.exit_code == 2
    assert "targets.b.lang: language 'jp' is not installed" in json.loads(result.stdout)["error"]
    assert not (tmp_path / "out").exists()


def test_a_mistake_is_reported_without_the_heavy_imports(tmp_path):
    (tmp_path / "release.toml").write_text(CONFIG + "recipy = 1")
    command = [sys.executable, "-X", "importtime", "-m", "vpack", "build", "--config", "release.toml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "tomli" in imported) == (2, True)
    assert not imported & {"numpy", "torch", "coremltools"}


@pytest.mark.parametrize(("text", "size"), [("14.5MB", 14_500_000), (" 2 MiB", 2 << 20), (15_000_000, 15_000_000)])
def test_sizes(text, size):
    assert parse_size(text) == size


DEEP = ".".join("a" * 900)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lang=" + "a" * 900_000 + '"', "line 2: not valid TOML"),
        ("lang=" + " " * 900_000 + '"', "line 2: not valid TOML"),
        ("lang" + "=" * 900_000, "line 2: not valid TOML"),
        (f"[targets.b.recipe.{DEEP}]\n{DEEP} = 1", "nested too deeply"),
        (f"[targets.b.recipe.{DEEP}]\n" + "".join(f"k{n}.{DEEP} = 1\n" for n in range(500)), "nested too deeply"),
        ("max_size = " + f"{{ {DEEP} = " * 300 + "1" + "}" * 300, "nested too deeply"),
        ("graphs = " + "[" * 300 + "]" * 300, r"targets\.a\.graphs: "),
        ("graphs = " + "[" * 3000 + "]" * 3000, "nested too deeply"),
        ("context_length = 0x" + "f" * 9000, "absurd number"),
        ("k" * 900_000 + " = 1", "unknown key 'kkk"),
        ('"' + "k " * 400_000 + '" = 1', "choose from lang"),
        ('"' + "k: " * 300_000 + '" = 1', "choose from lang"),
        ('recipe = "' + "k" * 900_000 + '"', "unknown recipe 'kkk"),
        ("merge = [" + "1, " * 300_000 + "]", "it must be true or false"),
        (2 * f"[{'k' * 400_000}]\n", "it is given twice"),
        ("".join(f"[targets.t{n}]\n" for n in range(300)), "301 targets is over the limit of 256"),
        ("[defaults.overrides]\n" + "".join(f"t{n} = 'fp32'\n" for n in range(2001)), "over the limit of 2,000"),
    ],
    ids=lambda value: value[:24],
)
def test_an_absurd_config_gets_a_short_refusal(tmp_path, line, message):
    with pytest.raises(InputError, match=message) as caught:
        read(tmp_path, f"[targets.a]\n{line}")
    assert str(caught.value).startswith(str(tmp_path / "release.toml"))
    assert len(str(caught.value)) < 1000
