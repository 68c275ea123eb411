"""Tokenizers of every kind that the Swift library runs, trained on real text. Each function fills a folder."""

import json
from functools import cache, partial
from pathlib import Path

from sentencepiece import SentencePieceNormalizer
from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from support import shipped
from vpack.tokenizer.cut import cut_tokenizer, needed_tokens

ROOT = Path(__file__).parents[2]
CONTROLS = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BY_CASE = (
    r"[^\r\n\p{L}\p{N}]?+[\p{Lu}\p{M}]*[\p{Ll}\p{Lo}\p{M}]+(?i:'s|'ll)?|'(?i:[sdmt]|re)| ?[^(\s|[.,!?。，])]+|\s++"
)


@cache
def passages():
    files = ROOT.glob("plugins/*/*/passages.txt")
    lines = [line for path in sorted(files) for line in path.read_text("utf-8").splitlines() if line]
    return (*lines, "오늘 날씨가 좋아요 괜찮은 닭갈비", "Café déjà vu, naïve 12345 didn't")


def cut_by_a_quarter(tokenizer):
    """Drop a quarter of the tokens that are longer than a character, for the sake of the English passages."""
    spelled = set(map(tokenizer.piece, range(tokenizer.vocab_size))) - set(BYTES)
    longer = sum(len(piece.removeprefix("##")) > 1 for piece in spelled)
    return cut_tokenizer(tokenizer, needed_tokens(tokenizer, passages()[:20], tokenizer.vocab_size - longer // 4))


def pieces(folder, settings=None, **options):
    shipped.pieces(folder, settings=settings, texts=passages(), vocab_size=4000, **options)


def with_settings(folder, **settings):
    added = {
        1: {"content": "<s>", "special": True},
        4000: {"content": "<left>", "lstrip": True},
        4001: {"content": "<right>", "rstrip": True},
        4002: {"content": "<right>>"},
    }
    pieces(folder, {"added_tokens_decoder": added, **settings}, model_type="bpe")


def trained(folder, model, normalizer=None, splits=(), added=(), edit=None, **options):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.Sequence(list(splits))
    kinds = {models.BPE: trainers.BpeTrainer, models.WordPiece: trainers.WordPieceTrainer}
    trainer = kinds.get(type(model), partial(trainers.UnigramTrainer, unk_token="<unk>"))
    if any(isinstance(step, pre_tokenizers.ByteLevel) for step in splits):
        options["initial_alphabet"], tokenizer.decoder = pre_tokenizers.ByteLevel.alphabet(), decoders.ByteLevel()
    else:
        tokenizer.decoder = decoders.WordPiece() if isinstance(model, models.WordPiece) else decoders.Metaspace()
    tokenizer.train_from_iterator(
        passages(), trainer(vocab_size=4000, special_tokens=CONTROLS, show_progress=False, **options)
    )
    document = json.loads(tokenizer.to_str())
    if edit:
        edit(document["model"])
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.add_tokens(list(added))
    tokenizer.save(str(folder / "tokenizer.json"))


def add_bytes(model, texts=BYTES):
    model["byte_fallback"] = True
    if isinstance(vocabulary := model["vocab"], list):
        vocabulary += [[text, -12.5] for text in texts]
    else:
        vocabulary |= {text: token for token, text in enumerate(texts, len(vocabulary))}


def precompiled():
    spec = NormalizerSpec.FromString(SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_normalizer_spec())
    return normalizers.Precompiled(spec.precompiled_charsmap)


def byte_level(folder, regex=None, normalizer=None, before=(), prefix=False, **options):
    splits = [*before, pre_tokenizers.Split(Regex(regex), "isolated")] if regex else before
    last = pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=not regex)
    trained(folder, models.BPE(**options), normalizer, [*splits, last])


def word_piece(folder, **options):
    trained(
        folder,
        models.WordPiece(unk_token="<unk>"),
        normalizers.BertNormalizer(**options),
        [pre_tokenizers.BertPreTokenizer()],
    )


ADDED = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("The", single_word=True),
    AddedToken("ｶﾞ"),
    AddedToken("  "),
]
KINDS = {
    "SentencePiece unigram": partial(pieces, user_defined_symbols=["<left>", "ｶﾞ", "今天"], control_symbols=["<c>"]),
    "SentencePiece unigram without bytes": partial(pieces, byte_fallback=False, normalization_rule_name="nmt_nfkc_cf"),
    "SentencePiece BPE": partial(pieces, model_type="bpe", user_defined_symbols=["<left>", "\n", "ｶﾞ"]),
    "SentencePiece BPE, as Llama's": partial(
        pieces,
        model_type="bpe",
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
    ),
    "SentencePiece with the space last": partial(
        pieces, treat_whitespace_as_suffix=True, byte_fallback=False, model_type="bpe"
    ),
    "SentencePiece with settings": partial(with_settings, do_lower_case=True),
    "SentencePiece with legacy settings": partial(with_settings, legacy=True),
    "byte-level BPE": byte_level,
    "byte-level BPE, as Llama 3's and Qwen's": partial(
        byte_level, regex=LLAMA_3, normalizer=normalizers.NFC(), ignore_merges=True
    ),
    "byte-level BPE, by digits": partial(byte_level, before=[pre_tokenizers.Digits(True)], prefix=True),
    "byte-level BPE, by case": partial(byte_level, regex=BY_CASE, normalizer=normalizers.NFKD()),
    "byte-level BPE without a space": shipped.without_space,
    "BPE, as older Llama's": shipped.older_llama,
    "BPE with some bytes": lambda folder: trained(
        folder,
        models.BPE(unk_token="<unk>", fuse_unk=True),
        None,
        [pre_tokenizers.Metaspace(prepend_scheme="first", split=False)],
        ADDED,
        partial(add_bytes, texts=BYTES[:0xF0]),
    ),
    "BPE on words": lambda folder: trained(
        folder,
        models.BPE(unk_token="<unk>"),
        normalizers.Sequence(
            [normalizers.Nmt(), normalizers.NFD(), normalizers.StripAccents(), normalizers.Lowercase()]
        ),
        [pre_tokenizers.Whitespace(), pre_tokenizers.Digits()],
        ADDED,
    ),
    "BPE with every way to split": lambda folder: trained(
        folder,
        models.BPE(),
        normalizers.Strip(left=False),
        [
            pre_tokenizers.Split(" ", "merged_with_previous"),
            pre_tokenizers.Split(Regex("[\u3040-\u30ff]"), "merged_with_next", invert=True),
            pre_tokenizers.Punctuation("contiguous"),
            pre_tokenizers.CharDelimiterSplit("e"),
        ],
    ),
    "unigram, as T5's": lambda folder: trained(
        folder,
        models.Unigram(),
        normalizers.Sequence([precompiled(), normalizers.Replace(Regex(" {2,}"), " ")]),
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()],
    ),
    "unigram with bytes": lambda folder: trained(
        folder,
        models.Unigram(),
        normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(Regex(r"(?<!\n)^| "), "▁")]),
        [],
        ADDED,
        add_bytes,
    ),
    "WordPiece": word_piece,
    "WordPiece with case": partial(word_piece, lowercase=False),
}
