"""A build without --force to an output that exists, and `verify` on the folder of a config's targets."""

import json
import os
import shutil
import sys

import pytest

import vpack
from support import tiny
from support.cli import invoke
from support.mac import install_xcrun


@pytest.fixture
def build(plugin, tiny_source, tmp_path):
    defaults = {"source": tiny_source, "graphs": "stateless", "output": tmp_path / "dist/xx"}
    return lambda **options: vpack.build("xx", **defaults | options)


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in (folder, *folder.rglob("*"))}


def no_long_work(step):
    assert "converting" not in step.stage


def test_an_unchanged_config_is_built_and_gated_again_and_nothing_is_written(plugin, tiny_source, tmp_path):
    (config := tmp_path / "a.toml").write_text(
        f'[targets.a]\nlang = "xx"\nsource = "{tiny_source}"\ngraphs = "stateless"\noutput = "dist"\nno_compile = true'
    )
    assert not json.loads(invoke("build", "--config", config, "--json").stdout)["targets"][0]["up_to_date"]
    before, result = stamps(tmp_path / "dist"), invoke("build", "--config", config)
    assert (result.stdout.startswith("Up to date"), "Measuring quality" in result.stderr) == (True, True)
    assert json.loads(invoke("build", "--config", config, "--json").stdout)["targets"][0]["up_to_date"]
    assert stamps(tmp_path / "dist") == before


def test_any_difference_is_named_and_refused(build, tmp_path):
    before = stamps(build().output.parent)
    for change, difference in [
        ({"recipe": "fp32", "progress": no_long_work}, "another recipe"),
        ({"graphs": "kv", "progress": no_long_work}, "another set of graphs"),
        ({"context_length": 32, "progress": no_long_work}, "another context length"),
        ({"source": tiny.write_model(tmp_path / "other", seed=1), "progress": no_long_work}, "another source"),
        ({"model_version": "2"}, "differs in model_version, files"),
        ({"limits": {"mean_kl": 0.5}}, "its gates had other limits"),
        ({"limits": {"mean_kl": 1e-12}}, "the quality gate failed"),
    ]:
        with pytest.raises(vpack.InputError, match=f"already exists; pass --force.*not up to date: .*{difference}"):
            build(**change)
    assert stamps(tmp_path / "dist") == before


@pytest.mark.parametrize("name", ["probes.json", "report.json", "report.html", "extra"])
def test_a_damaged_release_is_not_up_to_date(build, stateless_release, tmp_path, name):
    path = shutil.copytree(stateless_release, tmp_path / "dist/xx") / name
    path.unlink() if path.exists() else path.touch()
    with pytest.raises(vpack.InputError, match=r"not up to date: .*(cannot be read|missing, changed or extra)"):
        build(progress=no_long_work)


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has the real tools")
def test_a_compiled_release(build, plugin, tmp_path, monkeypatch):
    output = build(no_compile=True).output
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(install_xcrun(tmp_path / "bin")), prepend=os.pathsep)
        with pytest.raises(vpack.InputError, match="it is not compiled"):
            build()
        vpack.compile(output)
        assert build().up_to_date
    assert build().up_to_date
    with pytest.raises(vpack.InputError, match="it is compiled"):
        build(no_compile=True)
    monkeypatch.setattr("vpack.clients.documents.generic_documents", lambda *_: [vpack.Document("Newer.json", b"{}")])
    with pytest.raises(vpack.InputError, match="other client documents"):
        build()


def test_verify_checks_every_target(stateless_release, tmp_path):
    release = shutil.copytree(stateless_release, tmp_path / "dist/xx")

    def verdicts():
        result = invoke("verify", release.parent, "--json")
        document = json.loads(result.stdout)
        assert document["passed"] == (result.exit_code == 0)
        return result.exit_code, {target["name"]: target["passed"] for target in document["targets"]}

    other = shutil.copytree(release, release.with_name("yy"))
    for name in ("notes", ".xx.vpack-stage-a/Resources"):
        (release.parent / name).mkdir(parents=True)
    assert verdicts() == (0, {"xx": True, "yy": True})

    (failed := release.with_name("zz.failed")).mkdir()
    shutil.copy(release / "report.json", failed)
    assert verdicts() == (1, {"xx": True, "yy": True, "zz.failed": False})
    (release / "probes.json").unlink()
    (other / "manifest.json").unlink()
    assert verdicts() == (2, {"xx": False, "yy": False, "zz.failed": False})
    result = invoke("verify", release.parent)
    assert "0 of 3 targets passed" in result.stdout
    assert "the last build of zz failed a gate" in result.stderr
    with pytest.raises(vpack.InputError, match="not a release"):
        vpack.verify(release.parent)
