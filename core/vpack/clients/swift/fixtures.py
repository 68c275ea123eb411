"""What the package's own tests replay: texts and requests, with what Python gave for them on the saved packages.

Each text is a list of code points, as JSON readers disagree about a leading U+FEFF and about NUL.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from vpack.errors import InputError, PackageError, RunError, UnscorableError
from vpack.graphs import GRAPHS
from vpack.graphs.checks.tolerance import ATOL, RTOL
from vpack.inference.completer import Completer
from vpack.inference.converter import Converter
from vpack.inference.scorer import Scorer
from vpack.io.folders import PROBES
from vpack.io.table import Content, code_points
from vpack.lexicon.user_words import UserWords
from vpack.release.folder import Release
from vpack.release.probes import read_probes
from vpack.tokenizer.loss import SPACE_MARK
from vpack.types import FixtureTexts

_POOLS, _PROMPTS, _TYPOS, _LONG_LIST, _WORDS, _KEYS = 6, 3, 3, 40, 5, 12
_HARD_TEXTS = (
    "",
    "\ufeffa",
    "a\r\nb\0c",
    "  two   spaces \u3000",
    "か\u3099が ｶﾞ ㍿ e\u0301\u0323 ª\u0301",
    "👩\u200d👩\u200d👧 🇯🇵 ☺\ufe0f",
    "İΣ ß 한\u1112\u1161\u11ab น้ำ क्षि",
    "I'M it's 12,345.6 ①",
    f"<0x41>{SPACE_MARK}##a\U000f0000",
)


@dataclass(frozen=True)
class Request:
    """With a `count`, a call of `convert` if it has a `reading`, and else of `complete`. Without one, of `rank`."""

    text: str
    candidates: tuple[str, ...] = ()
    reading: str | None = None
    whole_words: bool = False
    keep_end: bool = True
    count: int | None = None
    priors: tuple[float, ...] | None = None
    user_words: tuple[tuple[str, ...], ...] = ()
    """What a new user did first: a method of `UserWords`, its word, and perhaps a reading."""
    allow_offensive: bool = False

    def to_json(self) -> Content:
        reading = None if self.reading is None else code_points(self.reading)
        texts = {
            "text": code_points(self.text),
            "candidates": list(map(code_points, self.candidates)),
            "reading": reading,
        }
        return vars(self) | texts


class PythonAnswers:
    """Answers requests on the graphs that the Swift library uses, in the form of its results."""

    def __init__(self, release: Release, ranking: str, completion: str | None) -> None:
        self._release, self._completion = release, completion
        self._scorer = Scorer(release.engine(ranking), release.encoder, lambda: self._completer.engine)

    def to(self, request: Request) -> Content:
        """Give the `results` in order, or the reason for a `refusal`."""
        try:
            if (request.count is not None or request.whole_words) and not self._completion:
                return {"refusal": "invalid_request"}
            if request.count is None:
                return {"results": self._ranked(request)}
            return {"results": self._completed(request) if request.reading is None else self._converted(request)}
        except (PackageError, RunError):
            raise
        except InputError as error:
            return {"refusal": error.reason if isinstance(error, UnscorableError) else "invalid_request"}

    def _ranked(self, request: Request) -> list[Content]:
        scores = self._scorer.score(
            request.text,
            request.candidates,
            priors=request.priors,
            reading=request.reading,
            whole_words=request.whole_words,
            keep_end=request.keep_end,
        )
        return [
            {
                "text": code_points(each.text),
                "score": each.final_score,
                "reading": each.gen_score,
                "plain": each.lm_score,
                "problem": each.reason,
            }
            for each in scores.ranked()
        ]

    def _completed(self, request: Request) -> list[Content]:
        completer = self._completer
        if request.user_words or request.allow_offensive:
            completer = self._release.completer(self._completion, **_user(request))
        found = completer.complete(request.text, request.count or 0)
        return [
            {
                "text": code_points(each.text),
                "score": each.log_probability,
                "replaces": code_points(found.typed),
                "needs_space": each.needs_space,
                "correction": found.correction and code_points(found.correction),
            }
            for each in found
        ]

    def _converted(self, request: Request) -> list[Content]:
        converter = self._converter
        if request.user_words or request.allow_offensive:
            converter = self._release.converter(converter.engine.runner.graph, **_user(request))
        return [
            {
                "score": each.score,
                "used": each.used,
                "text": code_points(each.text),
                "written": code_points(each.reading),
            }
            for each in converter.convert(request.reading or "", request.text, request.count or 0)
        ]

    @cached_property
    def _converter(self) -> Converter:
        return self._release.converter(self._scorer.engine.runner.graph)

    @cached_property
    def _completer(self) -> Completer:
        return self._release.completer(self._completion)


def _user(request: Request) -> Content:
    words = UserWords()
    for method, *arguments in request.user_words:
        getattr(words, method)(*arguments)
    return {"user_words": words, "allow_offensive": request.allow_offensive}


def fixtures(release: Release, ranking: str, completion: str | None) -> Content:
    release.checked(PROBES)
    texts, tokenizer = read_probes(release.root).texts, release.tokenizer
    controls = "".join(tokenizer.piece(token) for token in vars(tokenizer.special).values() if token is not None)
    answers, scale = PythonAnswers(release, ranking, completion), release.manifest.allowance.predictions
    requests = [*_rankings(release, texts, GRAPHS[ranking].keeps_cache), *_completions(texts)]
    requests += [*(_corrections(texts) if release.manifest.lexicon else ()), *_refusals(release)]
    requests += _conversions(release, texts) if release.manifest.conversion else ()
    return {
        "tolerance": {"absolute": ATOL * scale, "relative": RTOL * scale},
        "tokenization": [
            {"text": code_points(text), "ids": tokenizer.encode(text)}
            for text in (*texts.tokenization, *_HARD_TEXTS, controls)
        ],
        "cases": [_case(request, answers) for request in requests],
    }


def _case(request: Request, answers: PythonAnswers) -> Content:
    """Record the next two words too, since rounding may let one overtake the last."""
    answer, longer = answers.to(request), answers.to(replace(request, count=request.count + 2)) if request.count else {}
    shown = [each["text"] for each in answer.get("results", ())]
    others = [each for each in longer.get("results", ()) if each["text"] not in shown]
    return {"request": request.to_json(), **answer, "runners_up": others}


def _rankings(release: Release, texts: FixtureTexts, keeps_cache: bool) -> Iterator[Request]:
    pools = texts.scoring[:_POOLS]
    yield from (Request(pool.context, pool.candidates) for pool in pools)
    if release.manifest.text_rules.reading_prompt:
        typed = [pool for pool in texts.scoring if pool.reading][:_POOLS]
        yield from (Request(pool.context, (*pool.candidates, ""), pool.reading) for pool in typed)
    passage, candidates = texts.quality[0], pools[0].candidates[:3]
    yield from (Request(passage[:length], candidates) for length in (10, 12, 16, 15, 11, 20))  # typing and deleting
    yield Request(pools[0].context, candidates, whole_words=True)
    yield Request("".join(texts.quality) * 4, candidates)
    yield Request(f"{passage[:8]}{SPACE_MARK}\U000f0000\n{pools[0].context}", candidates)
    odd = ("b", "", "b", SPACE_MARK, "\U000f0000", "a, " * release.manifest.config.context_length)
    yield Request("a", odd, priors=tuple(range(len(odd))))
    if keeps_cache:  # a list too long for one call
        pieces = (text[at : at + 12] for text in texts.quality for at in range(0, len(text), 12))
        yield Request("", tuple(dict.fromkeys(pieces))[:_LONG_LIST])


def _completions(texts: FixtureTexts) -> Iterator[Request]:
    for prompt in texts.prompts[:_PROMPTS]:
        yield from (Request(text, count=3) for text in (prompt, prompt[:-1], prompt[:-1].upper()))


def _corrections(texts: FixtureTexts) -> Iterator[Request]:
    passage = texts.quality[0]
    for match in islice(re.finditer(r"(?<= )[^\W\d]{4,}", passage), _TYPOS):
        head, word = passage[: match.start()], match[0]
        typos = (word[:-2] + word[-1] + word[-2], word[0] + word[2:], word + word[-1])
        yield from (Request(head + typo, count=3) for typo in typos)
        yield Request(head[:-1] + word, count=3)
        yield Request(head + word[:2], count=3, user_words=(("block", word), ("add", f"{word[:2]}xo")))
    start = texts.prompts[0]
    yield Request(start, count=3, user_words=(("learn", start[-2:] + start[:2]),) * 3, allow_offensive=True)


def _conversions(release: Release, texts: FixtureTexts) -> Iterator[Request]:
    """Type the lexicon's commonest words in a row, and delete some keys."""
    assert release.lexicon.readings
    words, keys = list(islice(release.lexicon.readings.commonest(), _WORDS)), release.lexicon.readings.syllables.keys
    typed, context = keys("".join(word.units for word in words))[:_KEYS], texts.prompts[0]
    lengths = (1, 2, len(typed) - 1, len(typed), len(typed) // 2)
    yield from (Request(context, reading=typed[:length], count=5) for length in lengths)
    steps = (("block", words[0].text), ("add", context[:4].strip() or "a", keys(words[-1].units)))
    yield Request("", reading=f"{typed}7\U0001f600", count=5, user_words=steps)


def _refusals(release: Release) -> Iterator[Request]:
    yield Request("a", ("b",), priors=())
    yield Request("a, " * release.manifest.config.context_length, ("b",), keep_end=False)
    yield Request("a", ("b",), reading="")
    yield Request("a", count=0)
