"""A tokenizer.json, vocab.json or vocab.txt, resolved into a tokenizer.json that needs no further rule."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tokenizers import Tokenizer, normalizers

from vpack.errors import InputError
from vpack.io.text import json_text, read_json
from vpack.tokenizer.files import BPE, JSON, kind_of
from vpack.tokenizer.resolve.staging import GENERIC_CLASSES, AddedTokens, Resolved, StagedTokenizer, chat_text
from vpack.tokenizer.settings import ADDED, ROLES, SETTINGS, named_token
from vpack.tokenizer.tokenizer_json import TokenizerJson, flat_steps, naming
from vpack.types import SourceTokenizer

_STEPS = ("normalizer", "pre_tokenizer")
_BPE_CLASSES = {"qwen2": "Qwen2Tokenizer", "qwen3": "Qwen2Tokenizer", "gpt_neox": "GPTNeoXTokenizer"}


def resolve_json(staged: StagedTokenizer, family: object, rows: int | None, default_eos: int | None) -> Resolved:
    """A tokenizer.json ships as it was saved, unless the other files change what it does."""
    saved = None
    if (kind := kind_of(staged.main)) == JSON:
        saved = TokenizerJson.read(staged.main, {})  # names a damaged file
        document = read_json(staged.main)
        loaded, changes = _load_saved(staged, document)
    else:
        usual = _BPE_CLASSES.get(str(family), "GPT2Tokenizer") if kind == BPE else "BertTokenizer"
        loaded, changes = staged.load(usual if staged.declared in GENERIC_CLASSES else str(staged.declared)), {}
        if not loaded.is_fast:
            raise InputError(
                f"{staged.main}: transformers cannot write a {staged.declared} as a {JSON}, which a release needs; "
                "give an equal tokenizer.json with --tokenizer"
            )
        document = json.loads(loaded.backend_tokenizer.to_str())

    if staged.settings.get("do_lower_case") is True:
        changes |= _lower_case(loaded)
    added, notes = staged.added_tokens(loaded, saved.vocab_size if saved else loaded.vocab_size, rows)
    if _by_text(added) != _by_text({token["id"]: token for token in document.get("added_tokens") or ()}):
        changes["added_tokens"] = [{"id": token, **options} for token, options in added.items()]
    settings = _settings(staged, loaded, added)
    asks_for_bos = staged.settings.get("add_bos_token") is True and (bos := named_token(settings, "bos_token"))
    if saved and saved.special.bos is None and asks_for_bos:
        # transformers 4 followed the settings, and models were trained that way. transformers 5 follows the file.
        changes["post_processor"] = _with_bos(str(bos), loaded.convert_tokens_to_ids(bos))
        notes.append(
            f"{SETTINGS} asks for a BOS that {JSON} does not add. {bos} is put first, in the shipped {JSON} too."
        )

    definition = json_text(document | changes)
    shipped = saved.files[JSON] if saved and not changes else definition.encode()
    with naming(staged.main):
        tokenizer = TokenizerJson(definition, shipped, settings, default_eos)
    tokenizer.check_ids(staged.main)
    if settings.get("add_bos_token", has_bos := tokenizer.special.bos is not None) != has_bos:
        tokenizer = TokenizerJson(definition, shipped, settings | {"add_bos_token": has_bos}, default_eos)
    return Resolved(tokenizer, _source(loaded, added), tuple(notes))


def _load_saved(staged: StagedTokenizer, document: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Load a tokenizer.json, and give the parts of it that its class and settings change.

    A class of transformers replaces the file's steps with its own. That is right where it only sets their options,
    as for `legacy` or `do_lower_case`. Where it has other steps, the file is what the model was trained with.
    """
    with suppress(InputError):
        if staged.declared not in GENERIC_CLASSES and (loaded := staged.load(str(staged.declared))).is_fast:
            own = json.loads(loaded.backend_tokenizer.to_str())
            is_stated = isinstance(staged.settings.get("add_prefix_space"), bool)
            if _outline(own) == _outline(document) and (is_stated or _adds_prefix(own) == _adds_prefix(document)):
                loaded.backend_tokenizer.model = Tokenizer.from_str(json.dumps(document)).model  # with its own options
                is_same = all(_options(own[key]) == _options(document.get(key)) for key in _STEPS)
                return loaded, {} if is_same else {key: own[key] for key in (*_STEPS, "decoder")}
    return staged.load("TokenizersBackend"), {}


def _lower_case(loaded: Any) -> dict[str, Any]:
    """Add the step to a vocabulary that has no capitals. Its class lower-cased in Python, outside the file."""
    engine, added = loaded.backend_tokenizer, loaded.added_tokens_encoder
    capitals = (text for text in engine.get_vocab() if text not in added and re.search("[A-Z]", text))
    if (engine.normalizer and engine.normalizer.normalize_str("A") == engine.normalizer.normalize_str("a")) or any(
        not text.startswith(("<", "[")) for text in capitals
    ):
        return {}
    engine.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [engine.normalizer])])
    return {"normalizer": json.loads(engine.to_str())["normalizer"]}


def _outline(document: Mapping[str, Any]) -> list[object]:
    """List the steps, but for the several ways of writing a space as U+2581, and then the kind of model."""
    steps = (step for key in _STEPS for step in flat_steps(document.get(key)))
    model = document["model"]
    kind = (isinstance(model["vocab"], list), "merges" in model)
    return [*((step["type"], step.get("pattern")) for step in steps if "\u2581" not in step.values()), kind]


def _adds_prefix(document: Mapping[str, Any]) -> bool:
    return any(
        step["type"] == "Prepend" or step.get("add_prefix_space") or step.get("prepend_scheme") in ("first", "always")
        for key in _STEPS
        for step in flat_steps(document.get(key))
    )


def _options(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    return [{"use_regex": True, **each, "trim_offsets": None} for each in flat_steps(step)]


def _by_text(tokens: AddedTokens) -> dict[int, list[object]]:
    keys = ("special", "lstrip", "rstrip", "single_word")
    return {token: [each["content"], *(bool(each.get(key)) for key in keys)] for token, each in tokens.items()}


def _settings(staged: StagedTokenizer, loaded: Any, added: AddedTokens) -> dict[str, Any]:
    """Name the special tokens as transformers resolved them, and drop those that the model lacks."""
    settings, kept = dict(staged.settings), {options["content"] for options in added.values()}
    for role in ROLES:
        if (text := loaded.special_tokens_map.get(role)) not in kept:
            settings.pop(role, None)
        elif text != named_token(settings, role):
            settings[role] = text
    if ADDED in settings:
        settings[ADDED] = {str(token): options for token, options in added.items()}
    if "eos_token" not in settings and "sep_token" in settings:  # what ends a text in BERT's vocabulary
        settings["eos_token"] = settings["sep_token"]
    if staged.declared not in GENERIC_CLASSES and type(loaded).__name__ == "TokenizersBackend":
        settings.pop("tokenizer_class", None)
    return settings


def _with_bos(text: str, token: int) -> dict[str, Any]:
    bos, first, second = (
        {"SpecialToken": {"id": text, "type_id": 0}},
        *({"Sequence": {"id": name, "type_id": 0}} for name in "AB"),
    )
    return {
        "type": "TemplateProcessing",
        "single": [bos, first],
        "pair": [bos, first, bos, second],
        "special_tokens": {text: {"id": text, "ids": [token], "tokens": [text]}},
    }


def _source(loaded: Any, added: AddedTokens) -> SourceTokenizer:
    engine = loaded.backend_tokenizer
    if getattr(engine.model, "dropout", None):
        engine.model.dropout = None
    specials = [
        token.content for at, token in loaded.added_tokens_decoder.items() if at not in added or added[at]["special"]
    ]

    # A character that was left out for want of a row is ordinary text, which a chat's message may hold.
    absent = {at for at, token in loaded.added_tokens_decoder.items() if at not in added and len(token.content) == 1}

    def ids(text: str) -> list[int]:
        if absent.isdisjoint(found := list(loaded.encode(text, add_special_tokens=False))):
            return found
        document = json.loads(engine.to_str())
        document["added_tokens"] = [token for token in document["added_tokens"] if token["id"] not in absent]
        return list(Tokenizer.from_str(json.dumps(document)).encode(text, add_special_tokens=False).ids)

    def encode(text: str) -> list[int] | None:
        return None if any(special in text for special in specials) else ids(text)

    chat = (lambda message: ids(chat_text(loaded, message))) if loaded.chat_template else None
    return SourceTokenizer("transformers", encode, chat)
