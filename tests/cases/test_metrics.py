import math
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vpack import Case
from vpack.cases.metrics import Accuracy, Comparer, Metrics, Tally, edit_distance, mcnemar
from vpack.cases.outcomes import Fallback, Outcome


def outcome(pool, answers, scores, context="x", groups=()):
    case = Case(id="", context=context, candidates=tuple(pool.split()), answers=tuple(answers.split()), groups=groups)
    return Outcome(case, scores, None if scores else Fallback("why", ""))


def test_metrics_of_a_worked_example():
    tally = Tally()
    for each in (
        outcome("aa ab", "ab", (-2, -1), groups=("g", "with_context")),  # corrected
        outcome("a b c d e f", "a", (-6, -1, -2, -3, -4, -5)),  # regressed, to sixth
        outcome("b a", "b", (-1, -1), context=""),  # a tie keeps the pool's order
        outcome("abc", "xyz abcd", (-1,)),  # not in the pool
        outcome("", "a", None),
    ):
        tally.add(each)
    found, near = tally.metrics(), pytest.approx
    assert found["all"] == Metrics(
        cases=5,
        pool_covered=3,
        pool_recall=0.6,
        fallback_cases=1,
        corrected=1,
        regressed=1,
        model=Accuracy(2, 0.4, 2, 0.4, near((2 + 1 / 6) / 5), near(2 / 3), near(2.25 / 5)),
        pool=Accuracy(2, 0.4, 3, 0.6, near(2.5 / 5), near(2 / 3), near(1.75 / 5)),
    )
    counts = {name: group.cases for name, group in found.items()}
    assert counts == {"all": 5, "with_context": 4, "without_context": 1, "scored": 4, "g": 1}


def test_comparison_of_a_worked_example():
    comparer = Comparer()
    pairs = [
        ((-1, -2, -3), (-2, -1, -3)),
        ((-1, -2, -3), (-4, -2, -3)),
        ((-2, -1, -3), (-1, -2, -3)),
        ((-1, -2, -3), (-1, -3, -2)),
        ((-1, -2, -3), None),
        ((-1, -2, -3), (-1, -2, -3)),
    ]
    changes = [comparer.add(*(outcome("a b c", "a", scores) for scores in pair)) for pair in pairs]
    effects = [change and change.effect for change in changes]
    assert effects == ["regressed", "regressed", "improved", "reordered", "fallback", None]
    found = comparer.result()
    assert (found.improved, found.regressed, found.top1_loss, found.baseline.top1_correct) == (1, 2, 1 / 6, 5)
    assert (found.orders_changed, found.top1_changed, found.fallbacks_changed) == (4, 3, 1)
    assert (found.max_score_change, found.mean_score_change) == (3, 9 / 15)


@given(st.integers(0, 600), st.integers(0, 600))
def test_mcnemar_is_the_binomial_tail(improved, regressed):
    tosses = improved + regressed
    uneven = sum(math.comb(tosses, k) for k in range(tosses + 1) if abs(2 * k - tosses) >= abs(improved - regressed))
    assert mcnemar(improved, regressed) == pytest.approx(uneven / 2**tosses, rel=1e-9, abs=0)


@given(st.text("ab猫𠮷", max_size=8), st.text("ab猫𠮷", max_size=8))
def test_edit_distance_follows_its_definition(first, second):
    @cache
    def least(a, b):
        if not a or not b:
            return len(a + b)
        return min(least(a[1:], b) + 1, least(a, b[1:]) + 1, least(a[1:], b[1:]) + (a[0] != b[0]))

    assert edit_distance(first, second) == least(first, second)
