"""The size gate."""

from collections.abc import Mapping

from vpack.release.report import Check, Gate


def size_gate(sizes: Mapping[str, int], hashes: Mapping[str, str], budget: int) -> Gate:
    """Each shipped package against the budget."""
    remedy = "choose a smaller recipe, or `auto`"
    checks = tuple(
        Check(name, error=f"{size:,} bytes is over the budget of {budget:,}; {remedy}" if size > budget else None)
        for name, size in sizes.items()
    )
    largest = max(sizes.values())
    return Gate(
        name="size",
        summary=f"{largest / 1e6:.2f} MB of {budget / 1e6:.2f} MB",
        packages={name: hashes[name] for name in sizes},
        checks=checks,
        figures={"bytes": largest, "max_size": budget},
    )
