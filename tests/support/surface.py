"""The public surface as lines of text, one fact a line. No line holds an inner module's path, so code may move.

PYTHONPATH=tests python -m support.surface FILE

Run that once for each release, into a new file in tests/surface. A file that is committed is never written again.
"""

import dataclasses
import inspect
import json
import os
import sys
import tempfile
import typing
from importlib import import_module
from pathlib import Path
from unittest import mock

import typer

import vpack
from support import tiny
from support.cli import invoke
from support.mac import install_xcrun
from vpack.cli import app

MODULES = ("vpack", "vpack.runtime", "vpack.testing")
# Tables whose keys are data, such as file names, and not a part of the format.
_KEYED_BY_DATA = {"files", "sizes", "timings", "packages", "tensor_errors", "operations", "versions", "not_run"}
_SIMPLE = (type(None), bool, int, float, str, tuple)


def python_facts():
    """Each public name with its signature and members, and the records that those hand out."""
    exported = {f"{name}.{key}": getattr(module, key) for name, module in _modules() for key in module.__all__}
    facts = {f"name {name}" for name in exported}
    facts |= {f"name {name}" for name in ("vpack.cli.main", "vpack.runtime.ops.KERNELS") if _resolves(name)}
    walker = _Walker(exported.values())
    for name, value in exported.items():
        facts.update(walker.describe(name, value))
    for name, spec in _hook_specs().items():
        facts.update(f"hook {name}({argument})" for argument in inspect.signature(spec).parameters)
    return facts


def _modules():
    return ((name, import_module(name)) for name in MODULES)


def _resolves(name):
    module, _, attribute = name.rpartition(".")
    return hasattr(import_module(module), attribute)


def _hook_specs():
    functions = (value for module in _loaded() for value in vars(module).values() if inspect.isfunction(value))
    return {function.__name__: function for function in functions if hasattr(function, "vpack_spec")}


def _loaded():
    return [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "vpack"]


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "vpack"


class _Walker:
    def __init__(self, exported):
        import torch

        self._exported = {value for value in exported if inspect.isclass(value)}
        # For annotations whose imports stand under TYPE_CHECKING.
        self._names = {key: value for module in _loaded() for key, value in vars(module).items()} | {"torch": torch}

    def describe(self, name, value):
        if inspect.isclass(value) and _is_ours(value):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:] if base in self._exported)
            if _is_ours(value.__init__) or hasattr(value, "_fields"):
                yield from self._signature(name, value)
            yield from self._members(name, value, (value,))
        elif inspect.isfunction(value):
            yield from self._signature(name, value)
            yield from self._records(f"{name}()", self._hints(value).get("return"), ())

    def _signature(self, name, function):
        parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
        for place, each in enumerate(parameters):
            if each.kind is each.VAR_KEYWORD:
                [options] = typing.get_args(self._hints(function)[each.name])
                yield from (f"{name}(**{key})" for key in options.__annotations__)
                continue
            yield f"{name}({each.name})" + (f" at {place}" if each.kind is not each.KEYWORD_ONLY else "")
            if each.default is each.empty:
                yield f"required {name}({each.name})"
            else:
                yield f"{name}({each.name}) defaults" + (f" to {each.default!r}" * isinstance(each.default, _SIMPLE))

    def _members(self, name, kind, above):
        hints = self._hints(kind)
        own = (key for base in kind.__mro__ if _is_ours(base) for key in vars(base))
        for key in {key for key in (*hints, *own) if not key.startswith("_")}:
            yield f"{name}.{key}"
            member = inspect.getattr_static(kind, key, None)
            getter = getattr(member, "fget", None) or getattr(member, "func", None)
            method = getattr(member, "__func__", member)
            if key in hints:
                yield from self._records(f"{name}.{key}", hints[key], above)
            elif getter:
                yield from self._records(f"{name}.{key}", self._hints(getter).get("return"), above)
            elif inspect.isfunction(method):
                yield from self._signature(f"{name}.{key}", getattr(kind, key))
                yield from self._records(f"{name}.{key}()", self._hints(method).get("return"), above)

    def _records(self, name, hint, above):
        """A record that has no public name is known by the way to it."""
        for argument in typing.get_args(hint):
            yield from self._records(name, argument, above)
        is_record = inspect.isclass(hint) and (dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"))
        if is_record and _is_ours(hint) and hint not in self._exported and hint not in above:
            yield from self._members(name, hint, (*above, hint))

    def _hints(self, value):
        own = vars(sys.modules[value.__module__])
        return typing.get_type_hints(value, localns={key: kind for key, kind in self._names.items() if key not in own})


def command_facts(command=None, name="vpack"):
    """Each command, with its arguments and flags."""
    command = command or typer.main.get_command(app)
    facts = {f"command {name}"}
    for place, parameter in enumerate(command.params):
        if parameter.param_type_name == "argument":
            spellings = [f"argument {place}{' repeated' * (parameter.nargs < 0)}"]
        else:
            value = "" if parameter.is_flag else " VALUE" + " repeated" * parameter.multiple
            spellings = [flag + value for flag in (*parameter.opts, *parameter.secondary_opts)]
        facts.update(f"command {name} {spelling}" for spelling in spellings)
        if parameter.required:
            facts.add(f"required command {name} {spellings[0]}")
    for word, inner in getattr(command, "commands", {}).items():
        facts |= command_facts(inner, f"{name} {word}")
    return facts


def config_facts():
    """Each key of a config, with those of its inner tables."""
    [settings] = {kind for module in _loaded() for kind in vars(module).values() if _has_field(kind, "lang")}
    facts = set()
    for key, field in settings.model_fields.items():
        inner = getattr(field.annotation, "model_fields", None)
        inner = inner or [name for part in typing.get_args(field.annotation)[:1] for name in typing.get_args(part)]
        facts |= {f"config {key}", *(f"config {key}.{name}" for name in inner if isinstance(name, str))}
        if field.is_required():
            facts.add(f"required config {key}")
    return facts


def _has_field(kind, name):
    return inspect.isclass(kind) and _is_ours(kind) and name in getattr(kind, "model_fields", ())


def json_facts(folder):
    """The keys that each command prints with --json. It runs them all, on tiny models in the folder."""
    from support.hugging_face import build_model, save_model

    source, release, rough = tiny.write_model(folder / "source"), folder / "release", folder / "rough"
    tiny.build(source, rough, graphs="stateless", recipe="int4-channel")
    tiny.build(source, release, graphs="stateless,kv,rank,batch")
    build_model(save_model(folder / "qwen3", "qwen3", length=192), chat := folder / "chat", graphs="stateless")
    cases, rows, config = folder / "cases.jsonl", folder / "rows.jsonl", folder / "release.toml"
    pools = (vpack.Pool(text, tuple(f" {word}" for word in tiny.WORDS)) for text in tiny.sentences(8, seed=1))
    lines = ({"context": pool.context, "candidates": pool.candidates, "answer": " cat"} for pool in pools)
    cases.write_text("".join(json.dumps(line) + "\n" for line in lines))
    options = [{"id": name, "description": name} for name in ("fox", "dog")]
    rows.write_text(json.dumps({"id": 1, "state": "A fox.", "question": "Who?", "options": options}) + "\n{}\n")
    config.write_text(
        f'[targets.good]\nlang = "zh"\ngraphs = "stateless"\nmax_size = "9MB"\ncases = "{cases.name}"\n'
        '[targets.bad]\nlang = "zh"\nsource = "missing"\n'
    )
    commands = {
        "build": ("build", "--lang", "zh", "--graphs", "stateless", "--output", folder / "zh"),
        "build --config": ("build", "--config", config, "--output", folder / "targets"),
        "an error": ("verify", folder / "missing"),
        "export": ("export", "--lang", "zh", "--output", folder / "exported"),
        "verify": ("verify", release),
        "inspect": ("inspect", release),
        "score": ("score", release, "--context", "the", " cat", " dog"),
        "generate": ("generate", release, "the"),
        "generate --phrases": ("generate", release, "the", "--phrases"),
        "generate --next-pieces": ("generate", release, "the", "--next-pieces"),
        "choose": ("choose", chat, "--rows", rows),
        "evaluate": ("evaluate", rough, "--cases", cases, "--baseline", release),
        "diff": ("diff", release, rough),
        "doctor": ("doctor",),
        "plugins list": ("plugins", "list"),
        "plugins new": ("plugins", "new", "ko", folder / "ko"),
        "plugins check": ("plugins", "check", "zh", "--source", source),
        "cache info": ("cache", "info"),
        "cache clear": ("cache", "clear"),
        "compile": ("compile", release),
    }
    environments = {
        "cache clear": {"VPACK_CACHE_DIR": str(folder / "cache to clear")},
        "compile": {"PATH": f"{install_xcrun(folder / 'bin')}{os.pathsep}{os.environ['PATH']}"},
    }
    facts = set()
    for name, arguments in commands.items():
        with mock.patch.dict(os.environ, environments.get(name, {})):
            printed = invoke(*arguments, "--json").stdout
        for document in map(json.loads, printed.splitlines() if name == "choose" else [printed]):
            facts.update(f"json {name}: {path}" for path in _key_paths(document))
    return facts


def _key_paths(value, path="", key=""):
    if isinstance(value, list):
        for item in value:
            named = f"[{item['name']}]" if key == "gates" else "[]"
            yield from _key_paths(item, path + named)
    elif isinstance(value, dict):
        for inner, item in value.items():
            yield (longer := f"{path}.{'*' if key in _KEYED_BY_DATA else inner}")
            yield from _key_paths(item, longer, inner)


def broken_promises(released, current):
    """What is gone, and what must now be given that a released program did not give."""
    gone = {fact for fact in released - current if not fact.startswith("required ")}
    known = {fact.partition("(")[0] for fact in released} | {fact.removeprefix("name ") for fact in released}

    def is_demanded_anew(fact):
        subject = fact.removeprefix("required ")
        owner = subject.partition("(")[0].partition(" -")[0].partition(" argument")[0]
        return fact.startswith("required ") and (owner in known or subject.startswith("config "))

    return sorted(gone | set(filter(is_demanded_anew, current - released)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Path(sys.argv[1]).open("x", encoding="utf-8") as file:
        os.environ["VPACK_CACHE_DIR"] = f"{scratch}/cache"
        found = python_facts() | command_facts() | config_facts() | json_facts(Path(scratch))
        file.writelines(f"{fact}\n" for fact in sorted(found))
