"""What a release writes after the fixed prompts that it carries."""

from dataclasses import dataclass

from vpack.inference.generator import Piece, Sampling
from vpack.release.folder import Release
from vpack.release.probes import PROBES, read_probes

_PROMPTS, _PIECES, _GREEDY = 4, 5, Sampling(temperature=0, max_new_tokens=12)


@dataclass(frozen=True)
class Sample:
    prompt: str
    greedy: str
    """With the prompt."""
    next_pieces: tuple[Piece, ...]


def take_samples(release: Release) -> tuple[Sample, ...]:
    """Empty where no graph of the release gives logits."""
    if not release.can_generate:
        return ()
    generator, prompts = release.generator(), read_probes(release.checked(PROBES).parent).texts.prompts[:_PROMPTS]
    return tuple(
        Sample(greedy.prompt, greedy.text, tuple(generator.next_pieces(greedy.prompt, _PIECES)))
        for greedy in generator.generate_many(prompts, _GREEDY)
    )
