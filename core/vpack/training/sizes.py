"""How large a model and its training may be, and how large they are by default."""

import math
import re
from decimal import Decimal

from vpack.errors import InputError

DEVICES = ("cpu", "cuda", "mps")
MIN_PARAMETERS, MAX_PARAMETERS = 1_000_000, 50_000_000
MIN_VOCABULARY, MAX_VOCABULARY = 300, 65_536
MAX_STEPS = 1_000_000
_SMALLEST_BATCH, _LARGEST_BATCH = 2048, 16_384
_PARAMETERS_PER_TOKEN, _PARAMETERS_PER_BATCH_TOKEN = 200, 1000
_STEPS, _ADAPTING_STEPS, _FEWEST_STEPS = 1500, 300, 40
_TOKENS_PER_PARAMETER = 20
_PASSES, _ADAPTING_PASSES = 5, 2
"""By default the text is read at most this often, as more passes would overfit."""


def parameter_count(given: int | str) -> int:
    """Parse a number such as 8M, 2.5M or 8000000."""
    number = re.fullmatch(
        r"(\d{1,12}(?:\.\d{1,9})?) *([km]?)", re.sub("[_,](?=\\d{3})", "", str(given).strip().lower())
    )
    count = int(Decimal(number[1]) * {"": 1, "k": 1000, "m": 1_000_000}[number[2]]) if number else 0
    if not MIN_PARAMETERS <= count <= MAX_PARAMETERS:
        raise InputError(f"--parameters is {given}; give from 1M to 50M, as in 8M or 2.5M")
    return count


def require_within(flag: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not least <= value <= most:
        raise InputError(f"{flag} is {value:,}; give from {least:,} to {most:,}, or leave it out")


def default_vocabulary(most: int, parameters: int | None) -> int:
    """A small model gets fewer tokens than its language allows, or its table would leave nothing for the layers."""
    return min(most, parameters // _PARAMETERS_PER_TOKEN) if parameters else most


def batch_tokens(parameters: int | None) -> int:
    """A larger model learns as much from fewer and larger steps, which spend less time in the optimizer."""
    wanted = max(_SMALLEST_BATCH, (parameters or 0) / _PARAMETERS_PER_BATCH_TOKEN)
    return min(_LARGEST_BATCH, 1 << int(math.log2(wanted)))


def default_steps(text_tokens: int, parameters: int | None, is_adapting: bool) -> int:
    batch = batch_tokens(parameters)
    wanted = _TOKENS_PER_PARAMETER * parameters // batch if parameters else _ADAPTING_STEPS if is_adapting else _STEPS
    return min(wanted, max(_FEWEST_STEPS, (_ADAPTING_PASSES if is_adapting else _PASSES) * text_tokens // batch))
