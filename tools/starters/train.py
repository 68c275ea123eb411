"""Train a starter on what prepare.py wrote, and put it in its plugin: `python tools/starters/train.py LANG TEXTS`."""

import importlib
import re
import shlex
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import vpack
from source import Source

PLUGINS = Path(__file__).resolve().parents[2] / "plugins"
LICENCE = "CC-BY-SA-4.0"
# As FP16, with its tokenizer, a model of this size is just under 10 MB.
OPTIONS = {
    "en": ("en/vpack_en", "--parameters 4.75M --steps 3500"),
    "ja": ("ja_v2/vpack_ja_v2", "--parameters 4.75M --steps 5500"),
    "zh": ("zh_v1/vpack_zh_v1", "--parameters 4.75M --steps 4500"),
}
STOCK_PHRASES = {"ja": "によると|によれば", "zh": "汤姆|玛丽|查到|人均|评分|景点|酒店|餐馆"}
"""Phrases of newspapers, textbooks and travel agents would be suggested first. The last steps go without them."""
NOTICE = """\
The starter model for `{lang}`

The weights and the tokenizer in starter/ were trained by vpack. Much of their text is share-alike, so they come under
CC BY-SA 4.0, https://creativecommons.org/licenses/by-sa/4.0/. Ship this notice with them, and with any package built
from them. The rest of vpack is under the MIT licence.

They were trained on these texts, none of which is distributed here, and on some model-written everyday messages:

{credits}

Some are conversations between real people. Do not use the model to identify a speaker, or to pose as one.

Changes: paragraphs were cut between sentences; Unicode form, spacing and punctuation were made uniform; any Chinese was
put in simplified characters. Asides, repeats of all but short messages, and lines with contact details were dropped.
So were lines with a word from LDNOOBW's lists (CC BY 4.0). A list misses much, so the model may still be offensive.

tools/starters/prepare.py wrote the texts, and tools/starters/train.py ran this in their folder, on a CPU:

{command}
"""


def main(lang: str, texts: Path) -> None:
    package, options = OPTIONS[lang]
    sources: list[Source] = [source for source in importlib.import_module(lang).SOURCES if source.role != "test"]
    files = [source.path for source in sources for _ in range(source.weight)] + ["everyday.txt"]
    commands = [f"vpack train --lang {lang} {options} --output model" + "".join(f" --text={file}" for file in files)]
    if stock := STOCK_PHRASES.get(lang):
        lines = (line for file in files for line in (texts / lang / file).read_text("utf-8").splitlines(keepends=True))
        (texts / lang / "last.txt").write_text("".join(line for line in lines if not re.search(stock, line)), "utf-8")
        commands.append(f"vpack train --lang {lang} --from model --steps 300 --output last --text=last.txt")
    for command in map(shlex.split, commands):
        if not (output := texts / lang / command[command.index("--output") + 1]).exists():
            subprocess.run([sys.executable, "-m", *command], cwd=texts / lang, check=True)

    model, folder = vpack.read_bundle(output), PLUGINS / package
    credits = [f"{source.name}: {source.credit} ({source.licence})" for source in sources]
    provenance = replace(
        model.provenance,
        version=f"starter-{lang}-{model.provenance.version.rpartition('-')[2]}",
        starter=True,
        licence=LICENCE,
        details={**model.provenance.details, "credits": credits},
    )
    vpack.write_bundle(  # without its held-out lines, which are other people's text
        folder / "starter",
        model.weights,
        model.config,
        model.tokenizer,
        original=model.frozen,
        provenance=provenance,
        rules=model.rules,
        force=True,
    )
    listed = (
        textwrap.fill(
            f"- {credit}, https://github.com/{source.repository}", 120, subsequent_indent="  ", break_on_hyphens=False
        )
        for credit, source in zip(credits, sources, strict=True)
    )
    shown = "\n".join(" \\\n    ".join(textwrap.wrap(command, 110, break_on_hyphens=False)) for command in commands)
    shown += f"\n\nlast.txt has those texts, less the lines with a stock phrase: {stock}." if stock else ""
    (folder / "NOTICE").write_text(NOTICE.format(lang=lang, credits="\n".join(listed), command=shown), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
