import json
import os
import subprocess
import sys
from contextlib import nullcontext
from functools import cache

import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.io.folders import REPORTS
from vpack.io.hashes import inventory

ELSEWHERE = """
import datetime, os, sys

class Date(datetime.date):
    today = classmethod(lambda cls: cls(2001, 2, 3))

import numpy, torch
datetime.date = Date  # coremltools stamps each package with the day
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from vpack.cli import main
main()
"""


def fixed_files(folder):
    return {name: record for name, record in inventory(folder).items() if name not in REPORTS}


@pytest.mark.full
def test_another_folder_day_zone_seed_and_number_of_threads_and_cores(plugin, tiny_source, tmp_path):
    build = ("build", "--lang", "xx", "--source", tiny_source, "--graphs", "kv")
    assert invoke(*build, "--output", tmp_path / "here").exit_code == 0
    (elsewhere := tmp_path / "別の folder").mkdir()
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "3")
    environment = os.environ | threads | {"TZ": "Pacific/Kiritimati", "PYTHONHASHSEED": "7", "LC_ALL": "C"}
    command = [sys.executable, "-c", ELSEWHERE, *build, "--no-cache"]
    result = subprocess.run(command, cwd=elsewhere, env=environment, umask=0o027, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert all(line.endswith("...") for line in result.stderr.splitlines()), "stages, and nothing from coremltools"
    there = elsewhere / "dist/xx"
    assert fixed_files(tmp_path / "here") == fixed_files(there)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in (there, *there.rglob("*"))}
    assert modes == {(True, 0o750), (False, 0o640)}


def test_earlier_conversions_in_the_process_change_nothing(tiny_source, tmp_path, monkeypatch):
    usual = tiny.build(tiny_source, tmp_path / "usual", graphs="rank")
    # As on a Mac, where nothing is forked and coremltools' counters of names run on from one function to the next.
    monkeypatch.setattr("vpack.building.convert.in_background", lambda task: nullcontext(cache(task)))
    built = tiny.build(tiny_source, tmp_path / "here", graphs="rank", no_cache=True)
    assert fixed_files(built.output) == fixed_files(usual.output)


def test_an_export_builds_the_same_release_and_pins_it(plugin, tiny_source, tmp_path):
    exported = vpack.export("xx", tiny_source, tmp_path / "bundle")
    options = {"graphs": "stateless", "source_sha256": exported.sha256}
    assert inventory(exported.output) == inventory(tiny_source)
    built = vpack.build("xx", source=exported.output, output=tmp_path / "out", **options)
    assert json.loads((built.output / "manifest.json").read_text())["source_sha256"] == exported.sha256
    with pytest.raises(vpack.InputError, match=f"is {exported.sha256}, but source_sha256 pins 0+;"):
        vpack.build("xx", source=exported.output, output=tmp_path / "not", **options | {"source_sha256": "0" * 64})
