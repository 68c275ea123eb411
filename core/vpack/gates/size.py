"""The size gate."""

from collections.abc import Mapping

from vpack.release.report import Check, Gate

_REMEDY = "choose a smaller recipe, or `auto`"


def size_gate(sizes: Mapping[str, int], hashes: Mapping[str, str], budget: int) -> Gate:
    """Each shipped package against the budget."""
    checks = tuple(
        Check(name, error=f"{size:,} bytes is over the budget of {budget:,}; {_REMEDY}" if size > budget else None)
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


def oversize_gate(least: int, budget: int) -> Gate:
    """The failed gate of a build whose packages, not yet written, would take `least` bytes or more."""
    error = f"a package would take at least {least:,} bytes, which is over the budget of {budget:,}; {_REMEDY}"
    return Gate(
        name="size",
        summary=f"at least {least / 1e6:.2f} MB of {budget / 1e6:.2f} MB",
        checks=(Check("the least possible size", error=error),),
        figures={"bytes": least, "max_size": budget},
    )
