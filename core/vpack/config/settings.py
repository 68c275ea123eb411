"""The settings of one build. Flags, config files and the Python API all end up here."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    model_validator,
)

from vpack.backends import DEFAULT_BACKEND, backend_named
from vpack.backends.protocol import Backend
from vpack.errors import InputError, suggest
from vpack.graphs import GRAPH_ROLES
from vpack.io.hashes import is_safe_name
from vpack.types import DEFAULT_RECIPE, Format, Recipe, Source

DEFAULT_MAX_CONTEXT = 512
MIN_CONTEXT, MAX_CONTEXT = 16, 8192
INPUT_KEYS = ("source", "tokenizer", "reference", "texts", "calibration", "cases")
LIST_KEYS = ("lexicon", "block")
DEFAULT_LEXICON, NO_LEXICON = Path("default"), Path("none")
NAME_KEYS = (*GRAPH_ROLES, "merged", "tokenizer", "manifest", "fixtures")

KeyPath = tuple[str, ...]
if TYPE_CHECKING:
    NameKey = str
else:
    NameKey = Literal[NAME_KEYS]

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_EXPECTED = {
    "bool_type": "true or false, without quotes",
    "int_type": "a whole number, without quotes",
    "float_type": "a number, without quotes",
    "string_type": "text in quotes",
    "path_type": "a path in quotes",
    "tuple_type": "a path in quotes, or a list of them",
    "dict_type": "a table",
    "model_type": "a table",
}


def parse_size(value: Any) -> int:
    """Parse a number of bytes, or a size such as `15MB`. MB is 10^6 bytes, and MiB is 2^20."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?)\s*([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in _UNITS or ("." in match[1] and not match[2]):
        raise ValueError(f"{value!r} is not a size; write it like 15MB, 14.5MB or 15000000")
    if (size := int(Decimal(match[1]) * _UNITS[match[2]])) < 1000:
        raise ValueError(f"{value!r} is only {size} bytes; add a unit, as in 15MB")
    return size


def expand_home(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path's own raises where there is no such home)


def _path(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("is empty; give a path, or leave it out")
    if isinstance(value, str) and any(character < " " for character in value):
        raise ValueError(f"{value!r} holds a control character, as a backslash in quotes gives; write paths with '/'")
    return value


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def _graphs(value: Any) -> tuple[str, ...]:
    words = value.split(",") if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise ValueError(f'{value!r} is not a list of graphs; write it like "stateless,kv"')
    names = {word.strip().lower() for word in words} - {""}
    for name in sorted(names - set(GRAPH_ROLES)):
        raise ValueError(f"unknown graph {name!r}; {suggest(name, GRAPH_ROLES)}")
    if not names:
        raise ValueError(f"no graph is named; choose from {', '.join(GRAPH_ROLES)}")
    return tuple(graph for graph in GRAPH_ROLES if graph in names)


def _source(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else _path(value)


def asset_table(value: Any) -> Any:
    """Turn a list of `NAME=FILE`, as the flags give it, into the table that a config has."""
    if not isinstance(value, str | list | tuple):
        return value
    table = {}
    for item in [value] if isinstance(value, str) else value:
        name, equals, path = (part.strip() for part in str(item).partition("="))
        if not equals:
            raise ValueError(f"{item!r} has no name; write NAME=FILE, such as kana_index=kana-index.json")
        if name in table:
            raise ValueError(f"{name} is given twice; leave one out")
        table[name] = path and expand_home(path)  # a shell leaves a ~ after the = alone
    return table


def _asset_name(value: str) -> str:
    if not re.fullmatch(r"[\w-]+", value, re.ASCII):
        raise ValueError(f"{value!r} is not an asset's name; use letters, digits, '-' and '_'")
    return value


def _text(value: str) -> str:
    if not value.strip() or not value.isprintable():
        raise ValueError(f"{value!r} is empty or not one line of text; give a value or leave the key out")
    return value.strip()


def _token(value: Any) -> Any:
    if value is not None and not ((isinstance(value, str) and value) or (type(value) is int and value >= 0)):
        raise ValueError(f'{value!r} is not a token; give its text in quotes, such as "<s>", or its id')
    return value


def _word(value: str) -> str:
    return _text(value).lower()


def _canonical(parse: Callable[[str], str]) -> AfterValidator:
    """Wrap a parser so that it raises ValueError, the only error to which pydantic adds the key's path."""

    def validate(value: str) -> str:
        try:
            return parse(value)
        except InputError as error:
            raise ValueError(str(error)) from None

    return AfterValidator(validate)


def _sha256(value: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", digest := _word(value).removeprefix("sha256:")):
        raise ValueError(f"{value!r} is not a SHA-256; give its 64 hexadecimal digits")
    return digest


def _file_name(value: str) -> str:
    if not is_safe_name(value.strip()):
        raise ValueError(f"{value!r} is not a plain file name; use letters, digits, '.', '-' and '_'")
    return value.strip()


_STRICT = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
_Path = Annotated[Path, BeforeValidator(_path)]
_Paths = Annotated[tuple[_Path, ...], BeforeValidator(_one_or_more)]
_Share = Annotated[float, Field(ge=0, le=1, strict=True)]
_Positive = Annotated[float, Field(gt=0, strict=True)]


class Limits(BaseModel):
    """What a release may lose against FP32. Only `mean_kl` has a default, which follows the recipe."""

    model_config = _STRICT

    mean_kl: _Positive | None = None
    p99_kl: _Positive | None = None
    top1_agreement: _Share | None = None
    """A minimum; the other limits are maximums."""
    perplexity_ratio: _Positive | None = None
    changed_rankings: Annotated[StrictInt, Field(ge=0)] | None = None
    top1_loss: _Share | None = None
    """The loss of top-1 accuracy on `cases`: 0.01 is one percentage point."""


class Settings(BaseModel):
    model_config = _STRICT | ConfigDict(protected_namespaces=())

    lang: Annotated[str, AfterValidator(_word)]
    source: Annotated[str | None, BeforeValidator(_source)] = None
    tokenizer: _Path | None = None
    reference: _Path | None = None
    asset: Annotated[dict[Annotated[str, AfterValidator(_asset_name)], _Path], BeforeValidator(asset_table)] = {}
    texts: _Path | None = None
    lexicon: _Paths = ()
    block: _Paths = ()
    source_sha256: Annotated[str, AfterValidator(_sha256)] | None = None
    backend: Annotated[str, _canonical(lambda text: backend_named(text).name)] = DEFAULT_BACKEND.name
    recipe: Annotated[str, _canonical(lambda text: Recipe.parse(text).name)] = DEFAULT_RECIPE
    overrides: dict[str, Annotated[str, _canonical(lambda text: str(Format.parse(text)))]] = {}
    calibration: _Path | None = None
    max_size: Annotated[int, BeforeValidator(parse_size)] | None = None
    max_memory: Annotated[int, BeforeValidator(parse_size)] | None = None
    graphs: Annotated[tuple[str, ...], BeforeValidator(_graphs)] = ()
    """Empty means the model's default graphs, which `plan_build` fills in."""
    merge: StrictBool = False
    context_length: Annotated[StrictInt, Field(ge=MIN_CONTEXT, le=MAX_CONTEXT)] | None = None
    start_token: Annotated[str | int | None, BeforeValidator(_token)] = None
    model_version: Annotated[str, AfterValidator(_text)] | None = None
    resource_names: dict[NameKey, Annotated[str, AfterValidator(_file_name)]] = {}
    limits: Limits = Limits()
    cases: _Path | None = None
    output: _Path | None = None
    force: StrictBool = False
    no_cache: StrictBool = False
    no_compile: StrictBool = False
    require_compiled: StrictBool = False

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.recipe == "auto" and self.max_size is None:
            raise ValueError("the recipe auto needs a budget; give one with --max-size or max_size, such as 15MB")
        if self.calibration and self.parsed_recipe.is_lossless:
            raise ValueError("the recipe fp32 rounds nothing, so calibration has no use; leave it out")
        if self.limits.top1_loss is not None and self.cases is None:
            raise ValueError("limits.top1_loss needs cases to be measured on; name a file with `cases`")
        if self.no_compile and self.require_compiled:
            raise ValueError("no_compile and require_compiled contradict each other; leave one out")
        backend = self.parsed_backend
        if self.require_compiled and not backend.compiler:
            raise ValueError(
                f"require_compiled is for Core ML, and a {backend.title} package is not compiled; leave it out"
            )
        if unheld := sorted(str(each) for each in self.parsed_recipe.formats if each and not backend.holds(each)):
            raise ValueError(f"a {backend.title} package cannot hold {unheld[0]}; choose another format, such as pal4")
        return self

    @property
    def parsed_source(self) -> Source:
        return replace(Source.parse(self.source, self.tokenizer, self.reference), assets=self.asset)

    @property
    def parsed_recipe(self) -> Recipe:
        """Return the recipe with its overrides. Calibration text turns on calibrated rounding."""
        recipe = Recipe.parse(self.recipe)
        overrides = tuple((pattern, Format.parse(stored)) for pattern, stored in self.overrides.items())
        return replace(recipe, overrides=overrides, calibrated=recipe.calibrated or self.calibration is not None)

    @property
    def parsed_backend(self) -> Backend:
        return backend_named(self.backend)

    @property
    def destination(self) -> Path:
        return self.output or Path("dist", self.lang)

    @property
    def lexicon_paths(self) -> list[Path]:
        return [path for path in dict.fromkeys(self.lexicon) if path not in (DEFAULT_LEXICON, NO_LEXICON)]

    @property
    def inputs(self) -> dict[str, Path]:
        paths = {key: getattr(self, key) for key in INPUT_KEYS} | {"source": self.parsed_source.path}
        paths |= {f"asset {name}": path for name, path in self.asset.items()}
        for key, listed in (("lexicon", self.lexicon_paths), ("block list", self.block)):
            paths |= {f"{key} {number}" if number > 1 else key: path for number, path in enumerate(listed, 1)}
        return {key: path for key, path in paths.items() if path is not None}


_KNOWN_KEYS: dict[KeyPath, Any] = {
    (): Settings.model_fields,
    ("limits",): Limits.model_fields,
    ("resource_names",): NAME_KEYS,
}


def as_flag(key: KeyPath) -> str:
    if key[:1] == ("asset",):
        return " ".join(("--asset", *key[1:]))
    return "--" + ".".join(key).replace("_", "-") if key else ""


def make_settings(values: Mapping[str, Any], locate: Callable[[KeyPath], str] = as_flag) -> Settings:
    """Validate the values. For errors, `locate` names where a key was given; an empty key means the whole table."""
    try:
        return Settings.model_validate(values)
    except ValidationError as invalid:
        # A misspelt key also leaves the right one missing; the misspelling is the cause.
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = tuple(str(part) for part in error["loc"] if part != "[key]")
    key = key[:1] if key and key[0] in LIST_KEYS else key
    if error["type"] == "extra_forbidden" or ("[key]" in error["loc"] and key[:-1] in _KNOWN_KEYS):
        cause = f"unknown key {key[-1]!r}; {suggest(key[-1], _KNOWN_KEYS[key[:-1]])}"
    elif error["type"] == "missing":
        cause = "is missing; name the language by its code, such as zh"
    elif error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif key[0] == "overrides" and len(key) > 1 and isinstance(error["input"], dict):
        cause = 'is a table, as TOML splits a key at its dots; put the whole pattern in quotes: "a.b.*" = "int8-b32"'
    elif expected := _EXPECTED.get(error["type"]):
        cause = f"is {error['input']!r}; it must be {expected}"
    else:
        cause = f"is {error['input']!r}; {error['msg'].replace('Input should', 'it must')}"
    raise InputError(f"{place}: {cause}" if (place := locate(key)) else cause)
