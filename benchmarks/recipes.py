"""Size, KL divergence and top-1 agreement of each recipe, on packages that `vpack build` really saves.

python benchmarks/recipes.py smollm2 [RECIPE...]      needs Debian's `fortunes`
python benchmarks/recipes.py zh --text FILE [--cases FILE] [RECIPE...]

A recipe is a name, or `auto@SIZE`. `--samples` calibrates on the model's own samples instead of the text.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import vpack

SMOLLM2 = "hf:HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
FORTUNES = Path("/usr/share/games/fortunes")
WINDOW, HELD_OUT_WINDOWS, CALIBRATION_WINDOWS = 128, 24, 96
RECIPES = ["int8-b32", "int4-b32", "int4-b32-gptq", "pal6-r8"]


@dataclass(frozen=True)
class Texts:
    held_out: list[list[int]]
    calibration: str


def fortunes(tokenizer: vpack.Tokenizer) -> Texts:
    """Every distinct fortune in a seeded order, as running text: the first 300 to measure on, others to calibrate."""
    files = sorted(path for path in FORTUNES.iterdir() if not path.suffix)
    entries = sorted({entry.strip() for path in files for entry in path.read_text().split("\n%\n")} - {""})
    random.Random(0).shuffle(entries)
    held_out, calibration = (tokenizer.encode("\n".join(part)) for part in (entries[:300], entries[300:1300]))
    windows = [held_out[at * WINDOW :][:WINDOW] for at in range(HELD_OUT_WINDOWS)]
    return Texts(windows, tokenizer.decode(calibration[: CALIBRATION_WINDOWS * WINDOW]))


def sentences(tokenizer: vpack.Tokenizer, path: Path) -> Texts:
    """A file of one sentence a line, in a seeded order: 300 to measure on, and 3,000 others to calibrate."""
    lines = sorted(set(vpack.read_text(path).splitlines()) - {""})
    random.Random(0).shuffle(lines)
    held_out = [[tokenizer.special.bos, *tokenizer.encode(line)][:WINDOW] for line in lines[:300]]
    return Texts(held_out, "\n".join(lines[300:3300]))


def divergence(fp32: vpack.Forward, other: vpack.Forward, windows: Sequence[Sequence[int]]) -> tuple[float, float]:
    """The mean KL divergence from FP32 in nats, and the share of positions with the same likeliest token."""
    kl, same = [], []
    for ids in windows:
        expected, actual = (vpack.log_softmax(forward(ids)) for forward in (fp32, other))
        kl.append((np.exp(expected) * (expected - actual)).sum(axis=1, dtype=np.float64))
        same.append(expected.argmax(axis=1) == actual.argmax(axis=1))
    return float(np.concatenate(kl).mean()), float(np.concatenate(same).mean())


class English:
    """The least plugin that builds an English model."""

    @vpack.hookimpl
    def fixture_texts(self) -> vpack.FixtureTexts:
        pool = vpack.Pool("She poured a cup of", (" tea", " tee", " coffee"))
        passage = "The ferry left at seven, and by noon the island was a grey line behind us."
        return vpack.FixtureTexts(tokenization=(passage,), scoring=(pool,), prompts=("Today",), quality=(passage,))

    @vpack.hookimpl
    def resource_names(self, bundle: vpack.Bundle, recipe: vpack.Recipe) -> vpack.ResourceNames:
        return vpack.standard_names("English", bundle, recipe)


def saved_forward(release: vpack.Release) -> vpack.Forward:
    runner = release.runner("stateless")
    return lambda ids: runner.run("main", {"input_ids": np.array([ids], np.int32)})["logits"][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=("smollm2", "zh"))
    parser.add_argument("recipes", nargs="*")
    parser.add_argument("--text", type=Path, help="for zh: Chinese text, one sentence a line")
    parser.add_argument("--cases", type=Path, help="for zh: ranking cases")
    parser.add_argument("--samples", action="store_true")
    arguments = parser.parse_intermixed_args()
    if arguments.model == "smollm2":
        language, source = vpack.Language("en", English(), "benchmarks/recipes.py"), SMOLLM2
        bundle, sizes = vpack.load_source(vpack.Source.parse(source)), ("90MB", "104MB")
        texts = fortunes(bundle.tokenizer)
    else:
        if arguments.text is None:
            parser.error("zh needs --text")
        language, source = vpack.load_language("zh"), None
        bundle, sizes = language.load_bundle(vpack.Source()), ("2.2MB", "2.8MB")
        texts = sentences(bundle.tokenizer, arguments.text)
    fp32 = vpack.Decoder(bundle.config, bundle.weights).sequence_logits

    print("| recipe | package, MB | KL | same top-1 | ranking top-1 | build, s |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        (calibration := Path(folder, "calibration.txt")).write_text(texts.calibration, encoding="utf-8")
        for name in arguments.recipes or ["fp32", *RECIPES, *(f"auto@{size}" for size in sizes)]:
            recipe, _, size = name.partition("@")
            started = time.perf_counter()
            built = vpack.build(
                language,
                source=source,
                lexicon="none",
                recipe=recipe,
                max_size=size or None,
                calibration=calibration if vpack.Recipe.parse(recipe).calibrated and not arguments.samples else None,
                graphs="stateless,rank" if arguments.cases else "stateless",
                context_length=WINDOW,
                limits={"mean_kl": 10},  # a bad recipe is to be measured here, not refused
                output=Path(folder, "release"),
                force=True,
                no_cache=True,  # or the time would be that of a copy
            )
            seconds, release = time.perf_counter() - started, vpack.Release.open(built.output, "portable")
            package = built.output / built.manifest.graphs["stateless"].path
            megabytes = sum(path.stat().st_size for path in package.rglob("*") if path.is_file()) / 1e6
            kl, same = divergence(fp32, saved_forward(release), texts.held_out)
            ranked = "not run"
            if arguments.cases:
                evaluation = vpack.evaluate(built.output, arguments.cases, runtime="portable", language=language)
                ranked = f"{evaluation.metrics['all'].model.top1_accuracy:.1%}"
            print(f"| {name} | {megabytes:.2f} | {kl:.4f} | {same:.1%} | {ranked} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
