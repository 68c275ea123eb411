"""Freeze a tiny bundle, release and evaluation in today's formats.

PYTHONPATH=tests python tests/release/stored/make.py FOLDER

Run it once for each new format version, into a new folder. A folder that is committed is never written again.
"""

import sys
from pathlib import Path

import vpack
from support import tiny
from vpack.io.text import json_bytes, json_text

folder = Path(sys.argv[1])
folder.mkdir()
bundle = tiny.write_model(folder / "bundle", n_layers=1, d_model=32, n_heads=1, n_kv_heads=1, d_ff=32)
release = tiny.build(bundle, folder / "release", graphs="kv,rank", merge=True, no_cache=True, no_compile=True).output
pool = tiny.TEXTS.scoring[0]
sums = vpack.score(release, pool.context, pool.candidates).sums
(folder / "scores.json").write_bytes(json_bytes({"context": pool.context, "candidates": pool.candidates, "sums": sums}))
cases = ({"context": p.context, "candidates": p.candidates, "answer": p.candidates[0]} for p in tiny.TEXTS.scoring)
(folder / "cases.jsonl").write_text("".join(json_text(case, indent=None) + "\n" for case in cases), encoding="utf-8")
vpack.evaluate(release, folder / "cases.jsonl", output=folder / "evaluation")
