"""Hugging Face's tokenizer settings, merged from their several files into one tokenizer_config.json."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vpack.io.text import json_bytes, read_json, read_text

SETTINGS = "tokenizer_config.json"
_SPECIAL_TOKENS, _TEMPLATE = "special_tokens_map.json", "chat_template.jinja"
SETTINGS_FILES = (SETTINGS, _SPECIAL_TOKENS, _TEMPLATE)
ADDED = "added_tokens_decoder"
ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))

# These describe the machine that saved the tokenizer, and must not reach a release.
_HOST_SETTINGS = {"name_or_path", "cache_dir", "is_local", "local_files_only"}


def read_settings(folder: Path) -> dict[str, Any]:
    """Read the settings, including the chat template. Empty if the folder has none."""
    own, named = (read_json(folder / name) if (folder / name).is_file() else {} for name in (SETTINGS, _SPECIAL_TOKENS))
    # As in transformers: the older file decides, unless the newer one lists the added tokens.
    settings = named | own if ADDED in own else own | named
    if (folder / _TEMPLATE).is_file():
        settings["chat_template"] = read_text(folder / _TEMPLATE)
    return {key: value for key, value in settings.items() if key not in _HOST_SETTINGS and not key.endswith("_file")}


def settings_bytes(settings: Mapping[str, Any]) -> bytes:
    # Some savers write an unlimited length as Infinity, which is not JSON.
    return json_bytes({key: settings[key] for key in sorted(settings) if settings[key] != float("inf")})


def named_token(settings: Mapping[str, Any], key: str) -> str | None:
    """Return the text of a token such as `eos_token`."""
    return token_text(settings.get(key))


def token_text(token: object) -> str | None:
    """Return the text of a token, which is saved either bare or with its options."""
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else None


def token_pattern(texts: Iterable[str]) -> re.Pattern[str]:
    """Match any of the tokens' texts, as one group."""
    # Longest first, as a tokenizer matches them; `(?!)` stops an empty pattern from matching everywhere.
    return re.compile(f"({'|'.join(map(re.escape, sorted(texts, key=len, reverse=True))) or '(?!)'})")
