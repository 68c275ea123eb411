"""`cache info` and `cache clear`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from vpack.building.cache import Cache, is_staging
from vpack.errors import InputError


@dataclass(frozen=True)
class CacheInfo:
    folder: Path
    entries: Mapping[str, int]
    """The number of entries of each kind."""
    bytes: int
    limit: int


def cache_info() -> CacheInfo:
    """Return the cache's folder, entry count and size."""
    cache = Cache.from_environment()
    sizes = cache.sizes()
    count = sum(not is_staging(folder) for folder in sizes)
    return CacheInfo(cache.root, {"graphs": count}, sum(sizes.values()), cache.limit)


def clear_cache() -> CacheInfo:
    """Remove vpack's entries, and no other file in the cache's folder. Return its state from before."""
    before = cache_info()
    Cache.from_environment().shrink_to(-1)
    if left := cache_info().entries["graphs"]:
        raise InputError(f"{before.folder}: {left} entries could not be removed; check the permissions")
    return before
