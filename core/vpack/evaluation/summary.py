"""An evaluation as text, for the terminal and for summary.txt."""

from collections.abc import Iterator, Sequence

from vpack.cases.metrics import ALL, SCORED, Accuracy, Comparison
from vpack.evaluation.result import Evaluation, Sample, Subject
from vpack.messages import RUNTIMES, counted, shortened, table_lines

_SHOWN_CHANGES, _SHOWN_CONTEXT = 8, 20


def summary_lines(evaluation: Evaluation) -> Iterator[str]:
    whole, baseline, comparison = evaluation.metrics[ALL], evaluation.baseline, evaluation.comparison
    yield described(evaluation.release)
    yield (
        f"{counted(whole.cases, 'case')}; the pool holds an answer in {whole.pool_covered:,} "
        f"(recall {whole.pool_recall:.2%})"
    )
    if evaluation.by_reading:
        yield f"{counted(evaluation.by_reading, 'case')} with a reading, which the model's prompt uses"
    yield ""
    orders = {"model": whole.model, **({"baseline": comparison.baseline} if comparison else {}), "pool": whole.pool}
    heading = ("order", "top-1", "top-5", "MRR", "covered top-1", "CER")
    yield from table([heading, *((name, *_accuracy(accuracy)) for name, accuracy in orders.items())])
    yield ""
    rows = [("group", "cases", "top-1", "pool top-1", "top-5", "MRR", "recall", "corrected", "regressed")]
    for name, group in evaluation.metrics.items():
        if name != SCORED or evaluation.fallbacks:
            top1, top5, mrr, *_ = _accuracy(group.model)
            shares = (top1, f"{group.pool.top1_accuracy:.2%}", top5, mrr, f"{group.pool_recall:.2%}")
            changes = (f"{group.corrected:,}", f"{group.regressed:,}")
            rows.append((shortened(name), f"{group.cases:,}", *shares, *changes))
    yield from table(rows)
    if evaluation.fallbacks:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in evaluation.fallbacks.items())
        yield from ("", f"Not scored, and counted in the pool's order: {reasons}")
    if evaluation.notes:
        yield from ("", "Notes on the cases", *(f"  {note}" for note in evaluation.notes))
    if baseline and comparison:
        yield from ("", f"Baseline: {described(baseline)}")
        yield from _changes(comparison)
        yield ""
        yield from sample_lines(baseline.samples, evaluation.release.samples, ("baseline", "model"))


def sample_lines(old: Sequence[Sample], new: Sequence[Sample], labels: tuple[str, str]) -> Iterator[str]:
    others = {sample.prompt: sample for sample in old}
    pairs = [(others[sample.prompt], sample) for sample in new if sample.prompt in others]
    if not pairs:
        cause = "the two have no prompt in common" if old and new else "both need a graph other than rank"
        yield f"Samples: not run, as {cause}"
        return
    yield "Greedy samples and next pieces"
    width = max(map(len, labels))
    for pair in pairs:
        yield f"  {pair[0].prompt!r}: {'the same text' if pair[0].greedy == pair[1].greedy else 'the text changed'}"
        for label, sample in zip(labels, pair, strict=True):
            yield f"    {label:<{width}}  {sample.greedy!r}"
        for label, sample in zip(labels, pair, strict=True):
            pieces = ", ".join(f"{piece.piece!r} {piece.probability:.1%}" for piece in sample.next_pieces)
            yield f"    {label:<{width}}  {pieces}"


def described(subject: Subject) -> str:
    return f"{subject.model_version}, {subject.graph} graph, on {RUNTIMES.get(subject.runtime, subject.runtime)}"


def _accuracy(accuracy: Accuracy) -> tuple[str, ...]:
    covered = "-" if accuracy.covered_top1_accuracy is None else f"{accuracy.covered_top1_accuracy:.2%}"
    shares = (f"{accuracy.top1_accuracy:.2%}", f"{accuracy.top5_accuracy:.2%}")
    return (*shares, f"{accuracy.mrr:.4f}", covered, f"{accuracy.mean_min_cer:.4f}")


def _changes(found: Comparison) -> Iterator[str]:
    yield f"  top-1: {found.improved:,} improved, {found.regressed:,} regressed; McNemar p = {found.mcnemar_p:.3g}"
    yield (
        f"  changed: {found.orders_changed:,} orders, {found.top1_changed:,} first candidates, "
        f"{found.fallbacks_changed:,} fallbacks"
    )
    if found.max_score_change is not None:
        yield f"  score change in nats: largest {found.max_score_change:.3g}, mean {found.mean_score_change:.3g}"
    for change in [change for change in found.examples if change.top1_changed][:_SHOWN_CHANGES]:
        context = "…" * (len(change.context) > _SHOWN_CONTEXT) + change.context[-_SHOWN_CONTEXT:]
        name, old, new = map(shortened, (change.id, change.old_order[0], change.new_order[0]))
        yield f"  {change.effect:<9}  {name}: after {context!r}, {old!r} → {new!r}"


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    return (f"  {line}" for line in table_lines(rows, right=range(1, len(rows[0]))))
