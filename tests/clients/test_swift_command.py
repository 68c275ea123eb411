"""`vpack swift`, and the `[swift]` table of a config. None of this needs a Swift toolchain."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import vpack
from support import tiny
from support.cli import invoke, run
from support.swift import model_folder
from vpack.cli.output import shell_path
from vpack.io.hashes import inventory
from vpack.messages import printable

STORED = Path(__file__).parents[1] / "release/stored"
RANK_ONLY = STORED / "v1/release"  # the quickest to record, as it completes no words


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def config(plugin, tiny_source):
    """A config's text, up to the settings of its `[swift]` table."""
    defaults = f'lang = "xx"\nsource = "{tiny_source}"\ngraphs = "stateless"\nrecipe = "fp32"'
    return f"[defaults]\n{defaults}\n[targets.one]\n[targets.two]\n[swift]\n"


def refused(*arguments):
    before, result = sorted(Path().rglob("*")), invoke(*arguments)
    assert (result.exit_code, sorted(Path().rglob("*"))) == (2, before)
    return result.stderr


def test_it_takes_the_cheapest_graphs_and_only_their_models(release):
    printed = json.loads(invoke("swift", release, STORED / "v1-no-bos", RANK_ONLY, "--output", "M", "--json").stdout)
    graphs = {each["name"]: (each["ranking_graph"], each["completion_graph"]) for each in printed["models"]}
    assert graphs == {"release": ("rank", None), "v1-no-bos": ("stateless", "stateless"), "xx": ("rank", "rank")}
    assert [path.stem for path in model_folder("M", "xx").glob("*.mlpackage")] == ["TinyRankINT8"]
    notes = [note for note in printed["notes"] if "compiled on the device" not in note]
    assert [note.partition(",")[0].partition(" and")[0] for note in notes] == [
        "release cannot complete words",
        "v1-no-bos would take less memory",
    ]


def test_the_bytes_are_the_same_in_any_order_place_and_process():
    release = shutil.copytree(RANK_ONLY, "dist/xx")
    shutil.copytree(STORED / "v2-words/release", "dist/aa")
    vpack.swift([release, "dist/aa", release], "first")
    assert run("swift", ".", "--output", "../deep/second", cwd="dist", PYTHONHASHSEED="7").returncode == 0
    assert inventory(Path("first")) == inventory(Path("deep/second"))


def test_a_model_keeps_its_credits_and_any_scripts_name():
    provenance = vpack.Provenance(architecture="tiny", version="1", sha256="0" * 64, details={"credits": ["Tatoeba"]})
    weights = vpack.random_weights(tiny.CONFIG)
    source = vpack.write_bundle(
        "source", weights, tiny.CONFIG, tiny.tokenizer(), provenance=provenance, original="unchecked"
    )
    tiny.build(source, "か\u3099な", graphs="stateless", recipe="fp32")
    vpack.swift(["か\u3099な", shutil.copytree(RANK_ONLY, "हिन्दी")], "M")
    assert "Tatoeba" in model_folder("M", "か\u3099な").joinpath("model.json").read_text("utf-8")


def test_only_resources_and_fixtures_vary():
    packages = [inventory(vpack.swift(folder, folder.name).output) for folder in (RANK_ONLY, STORED / "v1-no-bos")]
    ours, theirs = ({name: record for name, record in each.items() if name.endswith(".swift")} for each in packages)
    assert ours == theirs != {}


def test_a_package_is_replaced_only_on_request_and_nothing_is_lost():
    release = shutil.copytree(RANK_ONLY, "xx")
    assert "Wrote M" in invoke("swift", release, "--output", "M").stdout
    for name in (".build/debug/x", ".swiftpm/xcode/scheme", ".DS_Store"):
        Path("M", name).parent.mkdir(parents=True, exist_ok=True)
        Path("M", name).write_text("kept")
    assert "Up to date: M" in invoke("swift", release, "--output", "M").stdout
    other = ("swift", RANK_ONLY, "--output", "M")
    assert "pass --force" in refused(*other)
    Path("M/Sources/Mine.swift").write_text("mine")
    assert "holds Sources/Mine.swift" in refused(*other, "--force")
    Path("M/Sources/Mine.swift").unlink()
    assert invoke(*other, "--force").exit_code == 0
    assert (Path("M/.swiftpm/xcode/scheme").read_text(), model_folder("M", "xx").exists()) == ("kept", False)


def test_what_it_cannot_serve_is_refused_with_the_remedy(release, tiny_source):
    tiny.build(tiny_source, "kv", graphs="kv")
    assert "build it with --graphs rank" in refused("swift", release, "kv", "--output", "M")
    assert "not a release" in refused("swift", tiny_source, "--output", "M")
    assert "no such folder" in refused("swift", "no where", "--output", "M")
    assert "holds a vpack release" in refused("swift", release, "--output", "kv", "--force")
    assert "lies inside" in refused("swift", release, "--output", release / "M")
    assert "would have one name" in refused("swift", release, shutil.copytree(release, "XX"), "--output", "M")
    Path("dist/yy.failed").mkdir()
    Path("dist/yy.failed/report.json").touch()
    assert "the last build of yy failed" in refused("swift", "dist", "--output", "M")
    next(release.glob("Resources/TinyRank*/**/weight.bin")).write_bytes(b"short")
    assert "truncated" in refused("swift", release, "--output", "M")


def test_a_model_that_the_mac_could_not_load_ships_as_its_package(tiny_source, xcrun, core_ml):
    release = tiny.build(tiny_source, "xx", graphs="stateless", recipe="fp32").output
    core_ml.refuses = (".mlmodelc",)
    vpack.compile(release)
    vpack.swift(release, "M")
    assert {path.suffix for path in model_folder("M", "xx").iterdir()} == {".mlpackage", ".table", ".json"}


def test_a_config_writes_the_package_once_its_targets_pass(config):
    Path("here").mkdir()
    Path("here/app.toml").write_text(config + 'output = "Models"\ntargets = ["ONE"]\n')
    partial = invoke("build", "--config", "here/app.toml", "--target", "two")
    assert (partial.exit_code, Path("here/Models").exists()) == (0, False)
    assert "The Swift package was not written" in partial.stdout
    printed = json.loads(invoke("build", "--config", "here/app.toml", "--json").stdout)
    assert [each["name"] for each in printed["swift"]["models"]] == ["one"]
    assert inventory(Path("here/Models")) == inventory(vpack.swift("dist/one", "direct").output)
    Path("here/app.toml").write_text(config + 'output = "Models"\n')
    stale = invoke("build", "--config", "here/app.toml")
    assert (stale.exit_code, "the Swift package: here/Models: already exists" in stale.stderr) == (2, True)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("", "swift.output must name"),
        ("output = 3", "swift.output must name"),
        ('ouput = "M"', "did you mean 'output'"),
        ('output = "M"\ntargets = []', "one or more targets"),
        ('output = "M"\ntargets = "one, twoo"', "did you mean 'two'"),
        ('output = "."', "holds the working directory"),
        ('output = "app.toml"', "is a file"),
    ],
)
def test_a_mistake_in_the_table_stops_the_build_before_it_starts(config, table, words):
    Path("app.toml").write_text(config + table)
    assert words in refused("build", "--config", "app.toml")


def test_a_build_shows_a_way_to_swift_that_works(plugin, tiny_source):
    flags = ("--source", tiny_source, "--graphs", "stateless", "--recipe", "fp32", "--output", "Models/中文 模型")
    [command] = re.findall("vpack (swift .*)", invoke("build", "--lang", "xx", *flags).stdout)
    assert command == "swift 'Models/中文 模型' --output Models2"
    assert 'shared("中文 模型")' in invoke(*shlex.split(command)).stdout


def test_any_folder_gives_a_model_a_name():
    folders = [shutil.copytree(RANK_ONLY, name) for name in ('a "b": c\\d\n', ".hidden", "v2 (1)", "模" * 85)]
    names = [model.name for model in vpack.swift(folders, "M").models]
    assert names == [
        "_.hidden",
        "a _b__ c_d_",
        "v2 (1)",
        "模" * 66,
    ]


@pytest.mark.parametrize("name", ["it's $HOME", "-x", "~", "hf:x", "می\u200cشود", "a\tb"])
def test_a_suggested_path_survives_the_shell(name):
    word = subprocess.check_output(["bash", "-c", f"printf %s {printable(shell_path(Path(name)))}"]).decode()
    assert (Path(word).absolute(), word.startswith(("-", "~", "hf:"))) == (Path(name).absolute(), False)


def test_a_newer_packages_predictor_asks_for_a_newer_vpack():
    assert "upgrade vpack" in invoke("swift-predictor", "--protocol", "2").stderr
