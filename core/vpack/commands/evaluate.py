"""`evaluate`: measure a release on labelled cases or on plain text."""

from pathlib import Path
from typing import TypedDict, Unpack, overload

from vpack.errors import InputError
from vpack.evaluation.conversions import ConversionEvaluation
from vpack.evaluation.corrections import CorrectionEvaluation
from vpack.evaluation.ranking import evaluate_ranking
from vpack.evaluation.result import Evaluation
from vpack.evaluation.text import CHARACTERS, evaluate_text
from vpack.evaluation.text_result import TextEvaluation
from vpack.messages import Progress, silent
from vpack.parallel import exclusive
from vpack.plugins.discovery import is_installed
from vpack.plugins.language import Language, load_language
from vpack.release.folder import Release


class _SharedKeywords(TypedDict, total=False):
    baseline: Path | str | None
    output: Path | str | None
    force: bool
    graph: str | None
    runtime: str | None
    language: Language | None
    progress: Progress


@overload
def evaluate(
    folder: Path | str, cases: Path | str, **options: Unpack[_SharedKeywords]
) -> Evaluation | CorrectionEvaluation | ConversionEvaluation: ...


@overload
def evaluate(
    folder: Path | str, *, text: Path | str, characters: int | None = None, **options: Unpack[_SharedKeywords]
) -> TextEvaluation: ...


@exclusive()
def evaluate(
    folder: Path | str,
    cases: Path | str | None = None,
    *,
    text: Path | str | None = None,
    characters: int | None = None,
    baseline: Path | str | None = None,
    output: Path | str | None = None,
    force: bool = False,
    graph: str | None = None,
    runtime: str | None = None,
    language: Language | None = None,
    progress: Progress = silent,
) -> Evaluation | CorrectionEvaluation | ConversionEvaluation | TextEvaluation:
    """Rank each case's candidates, correct its typed word or convert its reading; or type `characters` of a `text`.

    All are streamed, and the results go to `output`. `baseline` is the model's FP32 source, another release of it,
    or an earlier `output`; another model or other cases raise `InputError`. `language` stands in for a plugin that
    is not installed.
    """
    if (given := cases or text) is None or (cases and text):
        raise InputError("give --cases FILE for labelled cases, or --text FILE for plain text, but not both")
    if cases and characters is not None:
        raise InputError("--characters samples a --text, but every case is ranked; leave it out")
    release, path = Release.open(folder, runtime), Path(given)

    def plugin() -> Language:
        return language or _language_of(release)

    if text:
        characters = CHARACTERS if characters is None else characters
        return evaluate_text(release, path, characters, baseline, output, force, graph, plugin, progress)
    reader = plugin()
    first = next(reader.load_cases(path), None)
    arguments = (release, path, baseline, output, force, graph, reader, progress)
    if first and first.kind == "typed":
        return CorrectionEvaluation.measure(*arguments)
    if first and first.kind == "reading":
        return ConversionEvaluation.measure(*arguments)
    return evaluate_ranking(*arguments)


def _language_of(release: Release) -> Language:
    code = release.manifest.language
    return load_language(code) if is_installed(code) else Language.of_defaults(code)
