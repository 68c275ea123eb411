"""The search of proposals: a lexicon proposes texts, each at a cost, and the model scores the likeliest in one call."""

import math
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from vpack.inference.cursor import Cursor
from vpack.inference.token_tree import TokenTree
from vpack.model.tokens import Ids

# Search.swift has the same.
MAX_PROPOSALS, MAX_NODES = 20, 64
"""What one call scores."""
RAREST = -20.0


class Proposal(NamedTuple):
    text: str
    cost: float
    """In nats: of the mistakes, or whatever else lies between it and what was typed."""
    prior: float
    """The logarithm of a probability that is added to the model's, so that a word which it never saw has a chance."""
    floor: float = -math.inf
    """The score under which it is of no use."""
    listed: str = ""
    """How a list spells it, if that lacks the text's first capital."""


class Scored(NamedTuple):
    proposal: Proposal
    log_probability: float
    """The model's own, of the text's tokens and of its end."""

    @property
    def score(self) -> float:
        return float(np.logaddexp(self.log_probability, self.proposal.prior)) - self.proposal.cost


class Call:
    """The paths of tokens that fit in one call, where they share their starts."""

    def __init__(self, max_paths: int, max_nodes: int) -> None:
        self._max_paths, self._max_nodes = max_paths, max_nodes
        self._paths, self.nodes = set[Ids](), set[Ids]()

    def takes(self, ids: Ids, is_needed: bool = False) -> bool:
        """Add a path if it fits, or is needed."""
        more = {ids[:end] for end in range(1, len(ids) + 1)} - self.nodes
        fits = len(self._paths | {ids}) <= self._max_paths and len(self.nodes) + len(more) <= self._max_nodes
        if fits or is_needed:
            self._paths.add(ids)
            self.nodes |= more
        return fits or is_needed


def search(tree: TokenTree, cursor: Cursor, proposals: Iterable[Proposal], needed: Iterable[Proposal]) -> list[Scored]:
    """Score the most promising texts after the cursor. If there are any, the `needed` ones share their call."""
    first, hopeful = tree.first, list[tuple[float, Proposal, Ids]]()
    for proposal in proposals:
        ids = cursor.tokens(proposal.text) if -proposal.cost >= proposal.floor else ()
        # No text is likelier than its first token, which is known without a call.
        if (most := Scored(proposal, float(first[ids[0]]) if ids else -math.inf).score) >= proposal.floor:
            guess = most if len(ids) < 2 else (most + max(proposal.prior, RAREST) - proposal.cost) / 2
            hopeful.append((-guess, proposal, ids))
    if not hopeful:
        return []
    tails, call = {proposal: cursor.tokens(proposal.text) for proposal in needed}, Call(MAX_PROPOSALS, MAX_NODES)
    for ids in tails.values():
        call.takes(ids, is_needed=True)
    tails |= {proposal: ids for _, proposal, ids in sorted(hopeful, key=itemgetter(0)) if call.takes(ids)}
    rows, vocabulary = tree.all_log_probabilities(sorted(call.nodes)) | {(): first}, cursor.vocabulary

    def log_probability(ids: Ids) -> float:
        if not ids:
            return -math.inf
        end = min(vocabulary.end_log_probability(rows[ids], vocabulary.last_word(ids)), 0)
        return sum(float(rows[ids[:at]][token]) for at, token in enumerate(ids)) + end

    return [Scored(proposal, log_probability(ids)) for proposal, ids in tails.items()]
