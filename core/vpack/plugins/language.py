"""`Language`: a plugin behind one typed method for each hook. No other module calls hooks through pluggy."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from vpack.errors import InputError, PluginError, VpackError, shortage, suggest
from vpack.graphs import GRAPH_ROLES
from vpack.io.stamps import require_unchanged, stamps_near
from vpack.plugins import defaults, hookspecs, validation
from vpack.plugins.discovery import find_language, is_installed, no_plugin_note, require_language
from vpack.plugins.english_samples import without_english_samples
from vpack.types import (
    Array,
    Bundle,
    Case,
    Document,
    Entry,
    FixtureTexts,
    Forward,
    Lexicon,
    ReadingList,
    Recipe,
    ResourceNames,
    Source,
    TracedGraph,
    TrainingSetup,
    Weights,
    WordList,
)

if TYPE_CHECKING:
    from vpack.release.folder import Release

HOOKS = tuple(name for name, value in vars(hookspecs).items() if hasattr(value, f"{hookspecs.PROJECT}_spec"))
DEFAULT = "default"
_READING_HOOKS = ("load_bundle", "load_cases")
_NO_PLUGIN = object()


def load_language(code: str) -> Language:
    """Load an installed language's plugin as a new `Language`. No other plugin is imported."""
    entry = find_language(code)
    with _wrap_plugin_errors(f"{entry} failed to import"):
        plugin = entry.entry_point.load()
    return Language(entry.code, plugin, entry.provider)


def language_for(code: str, has_source: bool = True) -> Language:
    """Load the code's plugin, or give it the defaults if it has none. Only a plugin can do without a source."""
    require_language(code, has_source)
    return load_language(code) if is_installed(code) else Language.of_defaults(code.strip().lower())


class _Assets(Mapping[str, Path]):
    """A source's assets, which note the names that a plugin asks for, so that an unused one can be refused."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self._paths, self.asked = paths, set[str]()

    def __getitem__(self, name: str) -> Path:
        self.asked.add(name)
        return self._paths[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


class Language:
    """A plugin's hooks, with every answer validated. `plugin` is a module or object with `@hookimpl` functions."""

    def __init__(self, code: str, plugin: object, provider: str | None = None) -> None:
        self.code, self.provider = code, provider or getattr(plugin, "__name__", type(plugin).__name__)
        self.answered_by: dict[str, str] = {}
        """For each hook asked so far: the provider, or "default"."""
        self.has_plugin = plugin is not _NO_PLUGIN
        self._name = f"plugin {self.provider} (language {code!r})" if self.has_plugin else f"language {code!r}"
        self._manager, self._defaults = _new_manager(), _new_manager()
        self._defaults.register(defaults)
        self._defaults.register(defaults.Names(code))
        self.hooks = self._register(plugin)
        """The hooks that the plugin implements."""

    @classmethod
    def of_defaults(cls, code: str) -> Language:
        """Make a language with no plugin."""
        return cls(code, _NO_PLUGIN, DEFAULT)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know of this installation. No hashed file may hold it."""
        return () if self.has_plugin else (no_plugin_note(self.code),)

    def load_bundle(self, source: Source) -> Bundle:
        assets = _Assets(source.assets)
        before = stamps_near(filter(None, (source.path, source.tokenizer, source.reference, *source.assets.values())))
        bundle: Bundle = self._ask("load_bundle", validation.check_bundle, source=replace(source, assets=assets))
        require_unchanged(before, bundle.files)
        if (language := bundle.provenance.language) is not None and language.lower() != self.code.lower():
            raise InputError(
                f"{source}: is a model for {language!r}, not {self.code!r}; build it with --lang {language}"
            )
        if source.reference and bundle.reference is None:
            raise InputError(f"{source.reference}: {self._name} did not read this reference; leave out --reference")
        for name in sorted(source.assets.keys() - assets.asked):
            advice = suggest(name, sorted(assets.asked)) if assets.asked else "leave out --asset"
            raise InputError(f"{self._name} takes no asset {name!r} for {source}; {advice}")
        if bundle.forward is None:
            return bundle
        return replace(bundle, forward=self._checked_forward(bundle.forward, bundle.config.vocab_size))

    def traces(self, bundle: Bundle, graph: str) -> bool:
        """Say whether the plugin itself traces every function of the graph, or gave a module for it."""
        if bundle.module and graph == "stateless":
            return True
        return all(self._ask_plugin("trace_graph", bundle=bundle, graph=graph, role=r) for r in GRAPH_ROLES[graph])

    def foreign_graph(self, bundle: Bundle, graph: str, role: str) -> TracedGraph | None:
        """Trace a function of the plugin's, or of the bundle's module. None means that vpack's own is to be used."""
        traced: TracedGraph | None = self._ask_plugin("trace_graph", bundle=bundle, graph=graph, role=role)
        if traced is not None:
            with self._checking("trace_graph"):
                validation.check_traced(traced, bundle.config, graph, role)
        elif bundle.module and graph == "stateless":
            with self._calling("the bundle's module"):
                traced = self._ask_default("trace_graph", bundle=bundle, graph=graph, role=role)
        elif bundle.forward is not None:
            remedy = "a module builds only with --graphs stateless" if bundle.module else "check --graphs"
            raise InputError(f"{self._name} cannot trace the graph {graph!r} of its own architecture; {remedy}")
        self.answered_by.setdefault("trace_graph", DEFAULT)
        return traced

    def select_quantizable(self, bundle: Bundle, eligible: tuple[str, ...]) -> tuple[str, ...]:
        check = partial(validation.check_selection, eligible=eligible)
        selected = self._ask("select_quantizable", check, bundle=bundle, eligible=eligible)
        return tuple(name for name in eligible if name in selected)

    def fixture_texts(self, bundle: Bundle) -> FixtureTexts:
        """Return the language's own texts. Any part may be empty."""
        return without_english_samples(self._ask("fixture_texts", validation.check_texts, bundle=bundle), self.code)

    def lexicon(self) -> Lexicon:
        """Return the language's lexicon, whose functions are wrapped as hooks are."""
        found: Lexicon = self._ask("lexicon", validation.check_lexicon)

        def guarded(function: Callable[..., Any], kind: Any) -> Callable[..., Any]:
            def call(*arguments: Any) -> Any:
                with self._calling("lexicon"), self._checking("lexicon"):
                    answer = function(*arguments)
                    answer = tuple(answer) if isinstance(answer, Iterator | Set) else answer
                    validation.require_type(answer, kind, "what its function gives")
                return answer

            return call

        def checked(each: Path | WordList | ReadingList) -> Path | WordList | ReadingList:
            if isinstance(each, ReadingList):
                connections = each.connections and guarded(each.connections, object)
                return replace(each, entries=guarded(each.entries, tuple[Entry, ...]), connections=connections)
            return (
                replace(each, counts=guarded(each.counts, Mapping[str, float])) if isinstance(each, WordList) else each
            )

        numbers = found.readings.numbers and guarded(found.readings.numbers, tuple[Entry, ...])
        return replace(
            found,
            lists=tuple(map(checked, found.lists)),
            inflect=found.inflect and guarded(found.inflect, tuple[str, ...]),
            readings=replace(found.readings, numbers=numbers),
        )

    def resource_names(self, bundle: Bundle, graphs: tuple[str, ...], recipe: Recipe, merge: bool) -> ResourceNames:
        check = partial(validation.check_names, bundle=bundle, graphs=graphs, merge=merge)
        names: ResourceNames = self._ask(
            "resource_names", check, bundle=bundle, graphs=graphs, recipe=recipe, merge=merge
        )
        return names

    def client_documents(self, release: Release, texts: FixtureTexts) -> list[Document]:
        from vpack.release.manifest import backend_of, model_paths  # listing the plugins needs no release

        def check(documents: Sequence[Document]) -> None:
            manifest = release.manifest
            others = manifest.files.keys() - manifest.documents
            validation.check_documents(documents, [manifest.tokenizer, *model_paths(manifest), *others])

        if not backend_of(release.manifest).has_clients:  # a plugin's documents would describe another format
            check(documents := self._ask_default("client_documents", release=release, texts=texts))
            return list(documents)
        return list(self._ask("client_documents", check, release=release, texts=texts))

    def load_cases(self, path: Path) -> Iterator[Case]:
        """Read lazily, so that memory does not grow with the number of cases."""
        if (cases := self._ask_plugin("load_cases", path=path)) is None:
            yield from self._ask_default("load_cases", path=path)
            return
        with self._calling("load_cases"), self._checking("load_cases"):
            validation.require_type(cases, Iterable)
            for case in cases:
                validation.require_record(
                    case, Case, f"case {case.id!r}" if isinstance(case, Case) else "an item", ("line",)
                )
                yield case

    def training_setup(self) -> TrainingSetup:
        setup: TrainingSetup = self._ask("training_setup", validation.check_training_setup)
        return setup

    def blame(self, hook: str, mistake: str) -> PluginError:
        """Make the error for a mistake in a hook's answer, naming the plugin and the hook."""
        return PluginError(f"{self._name}, in {hook}: {mistake}")

    def _ask(self, hook: str, check: Callable[[Any], None], **arguments: Any) -> Any:
        answer = self._ask_plugin(hook, **arguments)
        if answer is None:
            answer = self._ask_default(hook, **arguments)
        with self._checking(hook):
            check(answer)
        return answer

    def _ask_plugin(self, hook: str, **arguments: Any) -> Any:
        with self._calling(hook):
            answer = getattr(self._manager.hook, hook)(**arguments)
        if answer is not None:
            self.answered_by[hook] = self.provider
        return answer

    def _ask_default(self, hook: str, **arguments: Any) -> Any:
        self.answered_by.setdefault(hook, DEFAULT)
        return getattr(self._defaults.hook, hook)(**arguments)

    def _checked_forward(self, make: Callable[[Weights], Forward], vocabulary: int) -> Callable[[Weights], Forward]:
        """Wrap a bundle's own forward pass like a hook: it is plugin code too, though the gates call it."""

        def make_forward(weights: Weights) -> Forward:
            with self._calling("the bundle's forward"):
                forward = make(weights)

            def run(ids: Sequence[int]) -> Array:
                with self._calling("the bundle's forward"), self._checking("the bundle's forward"):
                    validation.check_logits(logits := forward(ids), (len(ids), vocabulary))
                return logits

            return run

        return make_forward

    @contextmanager
    def _calling(self, hook: str) -> Iterator[None]:
        """Wrap a hook's errors. vpack's own pass through, as they are how a plugin refuses bad input."""
        with _wrap_plugin_errors(f"{self._name} failed in {hook}", (VpackError,)):
            try:
                yield
            except OSError as error:
                if hook not in _READING_HOOKS or error.filename is None:
                    raise
                raise InputError(
                    f"{error.filename}: {error.strerror}, when {self._name} read it in {hook}; "
                    "check the path and its permissions"
                ) from error

    @contextmanager
    def _checking(self, hook: str) -> Iterator[None]:
        try:
            yield
        except validation.BadAnswerError as error:
            raise self.blame(hook, str(error)) from None

    def _register(self, plugin: object) -> tuple[str, ...]:
        manager = self._manager
        if inspect.isclass(plugin):
            raise PluginError(f"{self._name}: its entry point is a class; name a module, or an instance")
        try:
            with _wrap_plugin_errors(f"{self._name} failed to register", (pluggy.PluginValidationError,)):
                manager.register(plugin, name=f"language {self.code}")
        except pluggy.PluginValidationError as error:
            raise PluginError(f"{self._name}: {' '.join(str(error).split())}; use the hook's own names") from None
        hooks = []
        for caller in manager.get_hookcallers(plugin) or ():
            if caller.spec is None:
                raise PluginError(f"{self._name}: unknown hook {caller.name!r}; {suggest(caller.name, HOOKS)}")
            if any(implementation.wrapper or implementation.hookwrapper for implementation in caller.get_hookimpls()):
                raise self.blame(caller.name, "wrappers are not supported; answer, or return None for the default")
            # pluggy does not pass an argument that has a default value, so the hook would never see the real one.
            optional = {name for implementation in caller.get_hookimpls() for name in implementation.kwargnames}
            if unpassed := sorted(optional.intersection(caller.spec.argnames)):
                raise self.blame(caller.name, f"the argument {unpassed[0]} has a default value; remove that")
            hooks.append(caller.name)
        for hook in HOOKS:
            if hook not in hooks and callable(getattr(plugin, hook, None)):
                raise PluginError(f"{self._name}: {hook} is not marked as a hook; put @vpack.hookimpl above it")
        return tuple(hook for hook in HOOKS if hook in hooks)


@contextmanager
def _wrap_plugin_errors(who: str, allowed: tuple[type[BaseException], ...] = ()) -> Iterator[None]:
    """Turn whatever a plugin's code raises, an exit included, into an error that names the plugin."""
    try:
        yield
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except allowed:
        raise
    except SystemExit as error:
        raise PluginError(f"{who}: it called exit({error.code!r}); a plugin must raise, not exit") from error
    except BaseException as error:
        if lack := shortage(error):
            raise lack from error
        place = traceback.extract_tb(error.__traceback__)[-1]
        at = "" if place.filename.startswith("<") else f" ({Path(place.filename).name}, line {place.lineno})"
        raise PluginError(f"{who}: {type(error).__name__}: {error}{at}; fix or reinstall the plugin") from error


def _new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager(hookspecs.PROJECT)
    manager.add_hookspecs(hookspecs)
    return manager
