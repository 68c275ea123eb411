"""Freeze a tiny bundle, release and evaluation in today's formats.

PYTHONPATH=tests python tests/release/stored/make.py FOLDER

Run it once for each new format version, into a new folder. A folder that is committed is never written again.
"""

import sys
from dataclasses import replace
from pathlib import Path

import vpack
from support import tiny
from vpack.io.text import json_bytes, json_text
from vpack.tokenizer.sentence_piece import SentencePiece

folder = Path(sys.argv[1])
folder.mkdir()
config = replace(tiny.CONFIG, n_layers=1, d_model=32, n_heads=1, n_kv_heads=1, d_ff=32)
# With no BOS and in lower case, which version 1 of the release read otherwise.
settings = {"add_bos_token": False, "do_lower_case": True}
tokenizer = SentencePiece(tiny.tokenizer().files["tokenizer.model"], settings)
weights = vpack.random_weights(config)
original = vpack.Decoder(config, weights)
words = vpack.WordRules(inner="-", phrase_length=3)
rules = replace(tiny.RULES, reading_prompt=tiny.PROMPT, words=words, knows_line_breaks=True)
counts = {"the": 90, "cat": 9, "Café": 2, "darn": 1}
(folder / "block.txt").write_text("darn\n")
bundle = vpack.write_bundle(
    folder / "bundle",
    weights,
    config,
    tokenizer,
    rules=rules,
    original=original,
    texts=tiny.TEXTS.quality,
    words=counts,
)
release = tiny.build(
    bundle, folder / "release", graphs="kv,rank", merge=True, block=folder / "block.txt", no_cache=True, no_compile=True
).output
pool = tiny.TEXTS.scoring[0]
sums = vpack.score(release, pool.context, pool.candidates).sums
(folder / "scores.json").write_bytes(json_bytes({"context": pool.context, "candidates": pool.candidates, "sums": sums}))
cases = (
    {"context": p.context, "candidates": (*p.candidates, "▁"), "answer": p.candidates[0], "reading": p.reading}
    for p in tiny.TEXTS.scoring
)
(folder / "cases.jsonl").write_text("".join(json_text(case, indent=None) + "\n" for case in cases), encoding="utf-8")
vpack.evaluate(release, folder / "cases.jsonl", output=folder / "evaluation")
(folder / "text.txt").write_text("a red-hat\n")
vpack.evaluate(release, text=folder / "text.txt", output=folder / "text-evaluation")
(folder / "typed.jsonl").write_text('{"typed": "teh", "answer": "the"}\n')
vpack.evaluate(release, folder / "typed.jsonl", output=folder / "correction-evaluation")
(folder / "readings.tsv").write_text("word\treading\ncat\tka\n sat\tsa\n")
(folder / "readings.jsonl").write_text('{"reading": "ka", "answer": "cat"}\n')
converting = tiny.build(bundle, folder / "converting", lexicon=folder / "readings.tsv", no_cache=True, no_compile=True)
vpack.evaluate(converting.output, folder / "readings.jsonl", output=folder / "conversion-evaluation")
mine = vpack.UserWords()
mine.add("Oluwaseun")
mine.add("渡邉", reading="わたなべ")
mine.learn("café")
mine.block("moist")
mine.save(folder / "user_words.json")
