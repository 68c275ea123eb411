"""The source gate."""

import numpy as np

from vpack.contracts.bundle import Bundle
from vpack.files.text import to_plain
from vpack.release.report import Check, Gate


def source_gate(bundle: Bundle) -> Gate:
    """What must hold of a bundle whoever loaded it. A reader refuses bad checksums and untied heads itself."""
    config, tokenizer = bundle.config, bundle.tokenizer
    broken = [name for name, weight in bundle.weights.items() if not np.isfinite(weight).all()]
    ids = {**to_plain(tokenizer.special), **{f"forbidden id {token}": token for token in bundle.rules.forbidden_ids}}
    outside = [name for name, token in ids.items() if token is not None and not 0 <= token < config.vocab_size]
    too_large = f"the tokenizer has {tokenizer.vocab_size} tokens, but the model has {config.vocab_size}"
    checks = (
        Check("finite weights", error=f"{broken[0]} holds NaN or infinity" if broken else None),
        Check("tokenizer size", error=too_large if tokenizer.vocab_size > config.vocab_size else None),
        Check("special ids", error=f"{outside[0]} is outside the vocabulary" if outside else None),
    )
    parameters = sum(weight.size for weight in bundle.weights.values())
    return Gate(
        name="source",
        summary=f"{len(bundle.files)} files hashed, {parameters:,} finite weights",
        checks=checks,
        figures={
            "sha256": bundle.sha256,
            "parameters": parameters,
            "files": [{"name": path.name, **to_plain(record)} for path, record in bundle.files.items()],
        },
    )
