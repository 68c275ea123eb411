"""Tokenizers in the forms that models ship them in. Each function fills a folder."""

import io
import json

import sentencepiece
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from support.hugging_face import CHAT_TEMPLATE, CORPUS, edit_json, save_tokenizer

CHINESE = "今天天气很好，我们去公园散步。"


def write(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")


def pieces(folder, name="tokenizer.model", settings=None, texts=(*CORPUS, CHINESE), **options):
    model = io.BytesIO()
    options = {"vocab_size": 370, "hard_vocab_limit": False, "byte_fallback": True, "minloglevel": 2} | options
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=model, **options)
    (folder / name).write_bytes(model.getvalue())
    if settings:
        write(folder / "tokenizer_config.json", settings)
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def word_pieces(folder):
    letters = sorted({*CHINESE, *"".join(CORPUS).lower()} - {" "})
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{one}" for one in letters), "sea"]
    (folder / "vocab.txt").write_text("\n".join(words) + "\n", encoding="utf-8")
    return words


def byte_level(folder):
    return tokenizers.Tokenizer.from_file(str(save_tokenizer(folder) / "tokenizer.json"))


def without_space(folder):
    """Byte-level BPE with no token for a space, which the library then drops without a trace."""
    document = json.loads(byte_level(folder).to_str())
    model = document["model"]
    model["vocab"] = {text.replace("Ġ", "unused"): token for text, token in model["vocab"].items()}
    model["merges"] = [pair for pair in model["merges"] if "Ġ" not in "".join(pair)]
    write(folder / "tokenizer.json", document)


def older_llama(folder, **settings):
    """A tokenizer.json whose normalizer puts a space before each text, and runs before control tokens are found."""
    controls = ["<unk>", "<|im_start|>", "<|im_end|>"]
    texts = [*controls, *(f"<0x{byte:02X}>" for byte in range(256)), *sorted({*"▁".join(CORPUS)} - {" "}), "▁t", "▁u"]
    vocabulary = {text: token for token, text in enumerate(texts)}
    model = models.BPE(vocabulary, [("▁", "t"), ("▁", "u")], unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(left=1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens([tokenizers.AddedToken(text, normalized=True) for text in controls])
    tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    names = dict(zip(("unk_token", "bos_token", "eos_token"), controls, strict=True))
    write(folder / "tokenizer_config.json", {"chat_template": CHAT_TEMPLATE, **names, **settings})


def with_another_step(folder):
    """As SmolLM2's: its class is GPT-2's, but its file has one more step."""
    tokenizer = byte_level(folder)
    steps = [pre_tokenizers.Split("s", "isolated"), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    return tokenizer
