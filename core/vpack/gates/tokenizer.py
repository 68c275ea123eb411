"""The tokenizer gate: the files to ship, read back, give the ids of the source's own tokenizer."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from vpack.errors import InputError
from vpack.gates.results import Loaded
from vpack.inference.chat import ChatTemplate
from vpack.messages import counted, shortened
from vpack.release.report import Check, Gate
from vpack.tokenizer import load_tokenizer
from vpack.tokenizer.loss import SPACE_MARK, lost_characters, named
from vpack.types import FixtureTexts, SourceTokenizer, Tokenizer

# Where two tokenizers tend to disagree: case, widths, marks, spaces, digits, rare planes and emoji sequences.
HARD_TEXTS = (
    *("Hello, World! It's 3.14 km.", "İstanbul STRAẞE ΟΔΟΣ ǅ", "ＡＢｃ１２３，？！", "ｶﾞｷﾞ ﬁ ㍿ ① ½ …"),
    *("café cafe\u0301", "が か\u3099", "한글 \u1112\u1161\u11ab", "葛\U000e0100 \ufa19 𠮷𩸽", "今天天气很好。"),
    *(" leading", "trailing ", "two  spaces   three", "tab\there", "line\nbreak\r\n\n", "\u3000wide\xa0fixed"),
    *("zero\u200bwidth\ufeff\xad", "\x01\x1b[0m\x7f", "\ufffd", f"a{SPACE_MARK}b", "1234567 1,000.5 2026年"),
    *("😀 👍🏽 👩\u200d🔬 🇯🇵 ❤\ufe0f", "Привет مرحبا नमस्ते น้ำ", "##ing <0x41> Ġa", "a" * 150),
)
_CHAT_MESSAGES = ("What is 2 + 2?", " Two  spaces,\nand a new line.\n", "今天 café ＯＫ？ 😀")
_CONTROLS = 16

Encode = Callable[[str], Sequence[int] | None]


def tokenizer_gate(loaded: Loaded) -> Gate:
    bundle, texts = loaded.plan.bundle, _language_texts(loaded.plan.texts)
    own = bundle.tokenizer
    source = bundle.source_tokenizer or SourceTokenizer("the source's tokenizer", own.encode)
    try:
        shipped = _read_back(own)
    except InputError as error:
        return Gate(name="tokenizer", summary="cannot be read back", checks=(Check("read back", error=str(error)),))
    ids = {text: shipped.encode(text) for text in (*texts, *HARD_TEXTS)}
    checks = [
        _compare("the language's texts", texts, ids.get, source.encode, source.name),
        _compare("hard Unicode", HARD_TEXTS, ids.get, source.encode, source.name),
        _special_ids(shipped, own),
        _controls_stay_out(shipped),
    ]
    summary = f"{counted(sum(check.figures.get('texts', 0) for check in checks), 'text')} as {source.name} gives them"
    if source.encode_chat:
        checks += (chat := list(_chat_prompts(shipped, source.encode_chat, source.name)))
        summary += ", and chat prompts" if chat else "; the chat template fails there too"
    lost = "".join(dict.fromkeys("".join(lost_characters(shipped, text, ids[text]) for text in ids)))
    if missing := lost.replace(SPACE_MARK, ""):
        summary += f"; cannot hold {counted(len(missing), 'character')} of those"
    changed = sum(shipped.decode(ids[text]) != text for text in texts)
    figures = {"lost_characters": lost, "texts_that_decode_differently": changed}
    return Gate(name="tokenizer", summary=summary, checks=tuple(checks), figures=figures)


def loss_note(gate: Gate, tokenizer: Tokenizer) -> str | None:
    """Say what the tokenizer cannot hold, and how to train one that can."""
    if not (lost := gate.figures.get("lost_characters", "").replace(SPACE_MARK, "")):
        return None
    flags = "byte_fallback=True" if "tokenizer.model" in tokenizer.files else "byte fallback or all 256 bytes"
    return (
        f"The tokenizer loses {named(lost)}, so text with them cannot be scored. "
        f"A tokenizer that is trained with {flags} holds any text."
    )


def _language_texts(texts: FixtureTexts) -> list[str]:
    pools = (pool.context + text for pool in texts.scoring for text in ("", *pool.candidates))
    converted = (text for pool in texts.scoring if pool.reading for text in (pool.reading, *pool.candidates))
    return list(dict.fromkeys((*pools, *converted, *texts.prompts, *texts.quality, *texts.tokenization)))


def _read_back(tokenizer: Tokenizer) -> Tokenizer:
    with TemporaryDirectory(prefix="vpack-tokenizer-") as scratch:
        for name, content in tokenizer.files.items():
            Path(scratch, name).write_bytes(content)
        return load_tokenizer(Path(scratch, *(tokenizer.files if len(tokenizer.files) == 1 else ())))


def _compare(case: str, texts: Sequence[str], shipped: Encode, source: Encode, against: str) -> Check:
    count = 0
    for text in texts:
        try:
            expected = source(text)
        except Exception:  # `tokenizers` raises a bare one for a text that it has no tokens for
            continue
        if expected is not None and (actual := list(shipped(text) or ())) != list(expected):
            found, wanted = (shortened(str(list(ids)), 100) for ids in (actual, expected))
            return Check(case, None, against, f"{shortened(text)!r} gets the ids {found}, not {wanted}")
        count += expected is not None
    return Check(case, None, against, None if count else "the source encodes none of them", {"texts": count})


def _special_ids(shipped: Tokenizer, own: Tokenizer) -> Check:
    found, wanted = ((each.special.bos, each.special.eos) for each in (shipped, own))
    error = f"BOS and EOS are {found}, not {wanted}" if found != wanted else None
    return Check("special ids", None, "the source's tokenizer", error)


def _controls_stay_out(shipped: Tokenizer) -> Check:
    """A user who types a control token's text must not get that token."""
    controls: dict[str, int] = getattr(shipped, "controls", {})
    for text, token in list(controls.items())[:_CONTROLS]:
        # Where characters are lost, it may just be the unknown token.
        if token in shipped.encode(typed := f"{text} a{text}") and not lost_characters(shipped, typed):
            return Check("control tokens in text", error=f"{text!r} is read as a control token")
    return Check("control tokens in text")


def _chat_prompts(shipped: Tokenizer, source: Encode, against: str) -> Iterator[Check]:
    try:
        source(_CHAT_MESSAGES[0])
    except Exception:  # a template can fail in any way that an expression can; then `choose` says so
        return
    try:
        template = ChatTemplate(shipped)
        yield _compare("chat prompts", _CHAT_MESSAGES, lambda text: template.prompt(text).ids, source, against)
    except InputError as error:
        yield Check("chat prompts", None, against, str(error))
