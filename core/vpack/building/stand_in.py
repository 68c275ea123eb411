"""Stand-in weights, from which vpack's own graphs are converted, so that one program serves every checkpoint.

A converter looks at values: it drops a multiplication by ones, and merges equal constants. A program made from
stand-ins depends on the model's shape alone. The real weights are put in by name when a package is saved.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vpack.model.weights import tensor_hash
from vpack.types import Bundle, Weights

_MIN_BLOB_ELEMENTS = 10  # coremltools writes a smaller tensor into the program itself, so that one stays real


def weight_identities(weights: Weights, names: Mapping[str, str]) -> dict[str, str]:
    """Identify each weight as a converted program does: by the first name with its value, or if tiny, by its hash.

    `names` is from `name_by_content`. Equal weights get one name, so that they are stored and compressed once.
    """
    distinct = set(names.values())
    identities = {name: name if name in distinct else names[tensor_hash(weights[name])] for name in weights}
    return identities | {name: tensor_hash(each) for name, each in weights.items() if each.size < _MIN_BLOB_ELEMENTS}


def with_stand_ins(bundle: Bundle, identities: Mapping[str, str]) -> Bundle:
    weights = dict(bundle.weights)
    for place, (name, weight) in enumerate(bundle.weights.items()):
        if identities[name] == name:
            weights[name] = np.zeros(weight.shape, weight.dtype)  # untouched pages take no memory
            weights[name].flat[0] = -0.5 - place  # unlike the other stand-ins, and any constant of a graph
        elif identities[name] in weights:
            weights[name] = weights[identities[name]]
    return replace(bundle, weights=weights)
