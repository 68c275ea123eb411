"""The source gate: file hashes, finite weights, and token ids within the vocabulary."""

from pathlib import Path

import numpy as np

from vpack.gates.results import Loaded
from vpack.io.hashes import FileRecord, hash_file
from vpack.io.text import to_plain
from vpack.messages import counted
from vpack.parallel import map_threads
from vpack.release.report import Check, Gate


def source_gate(loaded: Loaded) -> Gate:
    """Check a bundle, whoever loaded it. Each reader refuses bad checksums and untied heads itself."""
    bundle = loaded.plan.bundle
    config, tokenizer, rules = bundle.config, bundle.tokenizer, bundle.rules
    present = [path for path in bundle.files if path.exists()]  # a plugin may load from a temporary folder
    changed = filter(None, map_threads(lambda path: _difference(path, bundle.files[path]), present))
    broken = [name for name, weight in bundle.weights.items() if not np.isfinite(weight).all()]
    ids = [
        *((f"the {name} id", token) for name, token in to_plain(tokenizer.special).items()),
        *(("the forbidden id", token) for token in rules.forbidden_ids),
        *(("the stop id", token) for token in rules.stop_ids),
        *(("the start id", token) for token in rules.start_ids),
    ]
    outside = (
        f"{name} {token} is outside the vocabulary of {config.vocab_size}"
        for name, token in ids
        if token is not None and not 0 <= token < config.vocab_size
    )
    too_large = f"the tokenizer has {tokenizer.vocab_size} tokens, but the model has {config.vocab_size}"
    checks = (
        *([Check("hashes", error=next(changed, None))] if present else []),
        Check("finite weights", error=f"{broken[0]} holds NaN or infinity" if broken else None),
        Check("tokenizer size", error=too_large if tokenizer.vocab_size > config.vocab_size else None),
        Check("special ids", error=next(outside, None)),
    )
    parameters = sum(weight.size for weight in bundle.weights.values())
    return Gate(
        name="source",
        summary=f"{counted(len(present), 'file')} hashed, {parameters:,} finite weights",
        checks=checks,
        figures={
            "sha256": bundle.sha256,
            "parameters": parameters,
            "files": [{"name": path.name, **to_plain(record)} for path, record in bundle.files.items()],
        },
    )


def _difference(path: Path, recorded: FileRecord) -> str | None:
    try:
        found = hash_file(path)
    except OSError as error:
        return f"{path} is among the bundle's files, but cannot be read ({error.strerror})"
    if (found.bytes, found.sha256) != (recorded.bytes, recorded.sha256.lower()):
        return f"{path} does not have the hash that the bundle gives for it; if it was being written, build again"
    return None
