"""The `tokenizer` gate fails where the shipped files are not the source's tokenizer."""

from dataclasses import replace

import pytest

import vpack
from support import tiny
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.types import SourceTokenizer


class Wrapped:
    """A plugin's own tokenizer, which does something that its files do not say."""

    def __init__(self, before=lambda text: text, **changes):
        inner = tiny.tokenizer()
        self.files, self.vocab_size, self.special = inner.files, inner.vocab_size, inner.special
        self.encode, self.decode, self.piece = lambda text: inner.encode(before(text)), inner.decode, inner.piece
        vars(self).update(changes)


CHATTING = SentencePiece(tiny.tokenizer().files["tokenizer.model"], {"chat_template": "{{ messages[0].content }}"})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tokenizer": Wrapped(lambda text: text.replace("  ", " "))}, "the language's texts.*' two  spaces' gets"),
        ({"tokenizer": Wrapped(str.lower)}, "hard Unicode.*Hello, World"),
        ({"tokenizer": Wrapped(special=vpack.SpecialIds(bos=1, eos=3))}, r"special ids.*\(2, 3\), not \(1, 3\)"),
        ({"tokenizer": Wrapped(files={"tokenizer.model": b"cut"})}, "read back.*truncated"),
        (
            {"tokenizer": CHATTING, "source_tokenizer": SourceTokenizer("theirs", CHATTING.encode, lambda text: [2])},
            "chat prompts', against theirs",
        ),
    ],
)
def test_the_gate_fails(tiny_source, tmp_path, changes, words):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def load_bundle(self, source):
            return replace(vpack.load_source(source), **changes)

    with pytest.raises(vpack.CheckError, match=f"the tokenizer gate failed in case .{words}"):
        tiny.build(tiny_source, tmp_path / "out", Plugin())
    assert [path.name for path in tmp_path.iterdir()] == ["out.failed"]


def test_the_report_lists_what_the_tokenizer_cannot_hold(tiny_release):
    gate = next(gate for gate in vpack.Report.read(tiny_release).gates if gate.name == "tokenizer")
    assert gate.figures["lost_characters"] == "\u2581"
