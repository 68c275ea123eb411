"""Tiny random models in Hugging Face's format, made and saved by transformers itself."""

import hashlib
import io
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import vpack

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORPUS = [
    "The quick brown fox jumps over the lazy dog.",
    "She sells sea shells by the sea shore, and the shells she sells are sea shells.",
    "A question has a state and some options. Answer with the letter of one option: A, B, C or D.",
    "When the rain stops, we will walk to the harbour and watch the boats come in.",
    "system user assistant State Question Options Answer",
]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}"
    "{% if enable_thinking is defined and enable_thinking is false %}{{ '(no thinking)\n' }}{% endif %}"
    "{% endif %}"
)
VOCABULARY = 384

_GPT2 = {"n_embd": 64, "n_head": 4, "n_layer": 2}
_LLAMA = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 16}
_NEOX = {key: value for key, value in _LLAMA.items() if key != "num_key_value_heads"}
_GEMMA_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
_LONG_ROPE = {"rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": 0.75, "factor": 4.0}
_LONG_ROPE |= {"short_factor": [1.0, 1.1, 1.5, 2.0, 2.5, 3.0], "long_factor": [9.0] * 6}

# Name: (model_type, settings). Between them they set every switch of the decoder.
MODELS = {
    "gpt2": ("gpt2", _GPT2),
    "gpt2-untied-gelu": ("gpt2", _GPT2 | {"tie_word_embeddings": False, "activation_function": "gelu", "n_inner": 40}),
    "gpt2-relu": ("gpt2", _GPT2 | {"activation_function": "relu", "layer_norm_epsilon": 0.01}),
    "llama": ("llama", _LLAMA | {"tie_word_embeddings": True}),
    "llama-biases": ("llama", _LLAMA | {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
    "llama-linear": (
        "llama",
        _LLAMA | {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}, "rms_norm_eps": 0.01},
    ),
    "llama3": (
        "llama",
        _LLAMA | {"rope_parameters": {"rope_type": "llama3", "rope_theta": 100.0, **_LLAMA3}, "head_dim": 32},
    ),
    "mistral": ("mistral", _LLAMA | {"sliding_window": 5, "num_key_value_heads": 1, "intermediate_size": 40}),
    "mistral-full": ("mistral", _LLAMA | {"sliding_window": None, "hidden_act": "gelu_pytorch_tanh"}),
    "qwen2": ("qwen2", _LLAMA | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
    "qwen2-window-off": ("qwen2", _LLAMA | {"sliding_window": 4, "max_window_layers": 0}),
    "qwen3": (
        "qwen3",
        _LLAMA
        | {"head_dim": 32, "tie_word_embeddings": True, "use_sliding_window": True, "sliding_window": 6}
        | {"layer_types": ["sliding_attention", "full_attention"]},
    ),
    "qwen3-biases": ("qwen3", _LLAMA | {"head_dim": 8, "attention_bias": True}),
    "gemma3": (
        "gemma3_text",
        _LLAMA
        | {"head_dim": 32, "num_key_value_heads": 1, "sliding_window": 5, "query_pre_attn_scalar": 20}
        | {"layer_types": ["sliding_attention", "full_attention"], "rope_parameters": _GEMMA_ROPE},
    ),
    "neox": ("gpt_neox", _NEOX),
    "neox-sequential": (
        "gpt_neox",
        _NEOX | {"use_parallel_residual": False, "rotary_pct": 1.0, "attention_bias": False},
    ),
    "phi3": ("phi3", _LLAMA | {"sliding_window": 7, "pad_token_id": 0}),
    "phi3-long": (
        "phi3",
        _LLAMA | {"pad_token_id": 0, "original_max_position_embeddings": 48, "rope_parameters": _LONG_ROPE},
    ),
    "smollm3": (
        "smollm3",
        _LLAMA | {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 6, "pad_token_id": 0},
    ),
}


def save_model(folder, name, *, length=48, dtype="float32", shard_size="1GB", tokenizer="bytes"):
    """Save the model `MODELS[name]` with a tokenizer that leaves some rows of its vocabulary unused."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    model_type, settings = MODELS[name]
    config = AutoConfig.for_model(
        model_type,
        vocab_size=VOCABULARY,
        max_position_embeddings=length,
        bos_token_id=None,
        eos_token_id=2,
        **json.loads(json.dumps(settings)),
    )
    model = AutoModelForCausalLM.from_config(config)
    # transformers starts with zero biases and unit norms, which would hide a tensor in the wrong place.
    generator = torch.Generator().manual_seed(0)
    for key, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and key.endswith(".weight")
        parameter.data = torch.randn(parameter.shape, generator=generator) * 0.12 + is_gain
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
    save_tokenizer(folder, tokenizer)
    return folder


def save_tokenizer(folder, kind="bytes"):
    """`bytes`: byte-level BPE with no BOS. `unigram`: a dummy prefix, NFKC and a BOS. `sentencepiece`: the same."""
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "sentencepiece":
        (folder / "tokenizer.model").write_bytes(sentence_piece())
        return folder
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "bos_token": "<|im_start|>"}
    (folder / "tokenizer.json").write_text(_byte_level() if kind == "bytes" else _unigram(), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    return folder


def edit_json(path, remove=(), **changes):
    values = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text(json.dumps(values | changes))


def require_hub(name):
    """The model's pinned name, or a skip that says why the hub cannot give it."""
    from vpack.sources.hugging_face.hub import resolve_revision

    try:
        return resolve_revision(name)
    except vpack.InputError as error:
        pytest.skip(str(error))


class Plugin:
    """The least that a language must answer."""

    @vpack.hookimpl
    def fixture_texts(self):
        pools = (vpack.Pool("She sells", (" sea shells", " the dog")), vpack.Pool("", ("The fox", "A boat")))
        return vpack.FixtureTexts(
            tokenization=("a <|im_end|>",), scoring=pools, prompts=("The",), quality=tuple(CORPUS)
        )

    @vpack.hookimpl
    def resource_names(self, bundle, recipe):
        return vpack.standard_names("Tiny", bundle, recipe)


def english():
    """The English plugin with a few of its texts, as each one costs seconds on a pretrained model."""
    import vpack_en

    class Few:
        load_bundle, resource_names = staticmethod(vpack_en.load_bundle), staticmethod(vpack_en.resource_names)

        @vpack.hookimpl
        def fixture_texts(self):
            texts = vpack_en.fixture_texts()
            return replace(texts, scoring=texts.scoring[:2], prompts=texts.prompts[:1], quality=texts.quality[:3])

    return vpack.Language("en", Few(), "vpack-en")


def build_model(folder, output, recipe="fp32", **options):
    return vpack.build(vpack.Language("xx", Plugin()), source=folder, output=output, recipe=recipe, **options)


def load_with_transformers(folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype="float32").requires_grad_(False)


def greedy_by_transformers(model, ids, count, forbidden=()):
    import torch

    options = {"do_sample": False, "max_new_tokens": count, "suppress_tokens": list(forbidden) or None}
    return tuple(model.generate(torch.tensor([ids]), **options)[0, len(ids) :].tolist())


def assert_choices_equal_transformers(folder, rows, choices, tolerance):
    """The prompt is spelled out here, so that a change to it cannot pass unnoticed."""
    import torch
    from transformers import AutoTokenizer

    model, tokenizer = load_with_transformers(folder), AutoTokenizer.from_pretrained(folder)
    for row, choice in zip(rows, choices, strict=True):
        labels = "ABCD"[: len(row["options"])]
        options = "".join(f"{label}. {at['description']}\n" for label, at in zip(labels, row["options"], strict=True))
        content = f"State:\n{row['state']}\n\nQuestion: {row['question']}\n\nOptions:\n{options}\n"
        messages = [{"role": "user", "content": content + "Answer with the letter of one option."}]
        text = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        ids, answers = tokenizer.encode(text, add_special_tokens=False), tokenizer.convert_tokens_to_ids(list(labels))
        logits = model(torch.tensor([ids]), use_cache=False).logits[0, -1]
        assert (choice.id, choice.option_ids) == (row["id"], tuple(at["id"] for at in row["options"]))
        assert (choice.prompt_version, choice.prompt_sha256) == (1, hashlib.sha256(text.encode()).hexdigest())
        assert (choice.input_tokens, list(choice.answer_token_ids)) == (len(ids), answers)
        assert choice.full_vocab_argmax_id == logits.argmax()
        np.testing.assert_allclose(choice.probabilities, logits[answers].softmax(-1).numpy(), atol=tolerance, rtol=0)
        np.testing.assert_allclose(choice.option_logits, logits[answers].numpy(), atol=10 * tolerance, rtol=0)
        np.testing.assert_allclose(choice.allowed_token_mass, float(logits.softmax(-1)[answers].sum()), rtol=1e-3)


@cache
def _byte_level():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 8,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer.to_str()


@cache
def _unigram():
    from sentencepiece import SentencePieceProcessor
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

    source = SentencePieceProcessor(model_proto=sentence_piece())
    controls = ["<unk>", "<|im_start|>", "<|im_end|>"]
    pieces = [(source.id_to_piece(token), source.get_score(token)) for token in range(3, source.vocab_size())]
    tokenizer = Tokenizer(models.Unigram([(text, 0.0) for text in controls] + pieces, 0, True))
    tokenizer.add_special_tokens(controls)
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace(prepend_scheme="first")])
    tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    return tokenizer.to_str()


@cache
def sentence_piece(**options):
    from sentencepiece import SentencePieceTrainer

    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        vocab_size=VOCABULARY - 8,
        hard_vocab_limit=False,
        byte_fallback=True,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()
