"""An author's own torch module: running it, and packaging it whole as the stateless graph."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from vpack.errors import InputError, shortage
from vpack.io.hashes import hash_file, sha256_bytes, sha256_json
from vpack.model.decoder import shared_tensor
from vpack.model.weights import tensor_hash
from vpack.sources.weights import finite_fp32, require_vocabulary
from vpack.tokenizer import as_tokenizer
from vpack.types import Array, Bundle, Forward, ModelConfig, Provenance, TextRules, Tokenizer, Weights

_SHAPE_REMEDY = "it must take ids [1, T] and give logits [1, T, V]"


def logits_in(output: Any) -> Any:
    """Find the logits in what a language model returns: themselves, `(logits, loss)`, or transformers' record."""
    if isinstance(output, dict):
        return output.get("logits")
    return output[0] if isinstance(output, tuple) and output else getattr(output, "logits", output)


def call(function: Callable[[Any], Any], ids: Any, who: str) -> Array:
    """Call the author's code, and give its logits [T, V]."""
    try:
        with torch.no_grad():
            found = logits_in(function(ids))
            logits = found.detach().cpu() if isinstance(found, Tensor) else torch.tensor(np.asarray(found))
    except Exception as error:  # the author's code may raise anything
        if lack := shortage(error):
            raise lack from error
        raise InputError(f"{who}: the model fails with {type(error).__name__}: {error}; {_SHAPE_REMEDY}") from error
    if logits.dtype not in (torch.float32, torch.float64):
        raise InputError(f"{who}: the model gives {logits.dtype}; call its .float() first, and turn autocast off")
    if logits.dim() not in (2, 3) or (logits.dim() == 3 and len(logits) != 1):
        raise InputError(f"{who}: the model gives the shape {list(logits.shape)}; {_SHAPE_REMEDY}")
    return logits.reshape(logits.shape[-2:]).float().numpy()


class _PlainRmsNorm(TorchFunctionMode):
    """Trace RMSNorm from primitives, as coremltools' own lowering of it inflates epsilon."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_rms_norm if func is functional.rms_norm else func)(*args, **kwargs or {})


def _rms_norm(input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    mean = (input * input).mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    normed = input * torch.rsqrt(mean + (torch.finfo(input.dtype).eps if eps is None else eps))
    return normed if weight is None else normed * weight


class _StatelessModule(nn.Module):
    """The stateless graph's signature around any language model."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor) -> Any:
        with _PlainRmsNorm() if torch.jit.is_tracing() else nullcontext():  # type: ignore[attr-defined, no-untyped-call]
            return logits_in(self.model(input_ids.long()))


def bundle_from_module(
    module: nn.Module,
    tokenizer: Tokenizer | Path | str,
    *,
    context_length: int,
    provenance: Provenance | None = None,
    rules: TextRules | None = None,
) -> Bundle:
    """Make a bundle of any causal module from ids [1, T] to logits [1, T, V], for `load_bundle` to return.

    It builds as the stateless graph. The bundle shares the memory of FP32 parameters, and the module is not changed.
    """
    who = "bundle_from_module"
    if not isinstance(module, nn.Module):
        raise InputError(f"{who}: needs a torch.nn.Module, not a {type(module).__name__}")
    if any(isinstance(part, nn.GRU) for part in module.modules()):
        raise InputError(f"{who}: coremltools turns nn.GRU into a loop, which vpack cannot run to check; use nn.LSTM")
    module = getattr(module, "_orig_mod", module)  # what torch.compile wrapped
    weights = {
        name: finite_fp32(name, parameter, who).reshape(parameter.shape)
        for name, parameter in module.named_parameters()
    }
    make = partial(_on_weights, module)
    config = ModelConfig(vocab_size=1, context_length=context_length)  # checks the length before it is run
    logits = call(
        make(weights), torch.zeros(1, context_length, dtype=torch.int32), f"{who}, on {context_length} tokens"
    )
    if len(logits) != context_length:
        raise InputError(
            f"{who}: the module gives logits for {len(logits)} of {context_length} positions, as nanoGPT does without "
            "targets; wrap it in a module that gives them for every position"
        )
    config = replace(config, vocab_size=logits.shape[1])
    tokenizer, paths = as_tokenizer(tokenizer, who, config.vocab_size)
    require_vocabulary(tokenizer, config, who, padded=True)
    tensors = weights | {name: buffer.detach().cpu().float().numpy() for name, buffer in module.named_buffers()}
    tokens = [sha256_bytes(content) for content in tokenizer.files.values()]
    sha256 = sha256_json([{name: tensor_hash(tensor) for name, tensor in tensors.items()}, tokens])
    origin = provenance or Provenance(architecture=type(module).__name__, version=f"module-{sha256[:8]}", sha256="")
    return Bundle(
        config=config,
        weights=weights,
        tokenizer=tokenizer,
        provenance=replace(origin, sha256=origin.sha256 or sha256),
        sha256=sha256,
        files={path: hash_file(path) for path in paths},
        rules=rules or TextRules(),
        compared="log_probabilities",
        forward=lambda given: _forward(make(given)),
        module=make,
    )


def _on_weights(module: nn.Module, weights: Weights) -> nn.Module:
    """Copy the module's structure, in FP32 and for inference, with these arrays' own memory as its parameters."""
    shared = {
        id(parameter): nn.Parameter(shared_tensor(weights[name]), requires_grad=False)
        for name, parameter in module.named_parameters()
    }
    return _StatelessModule(copy.deepcopy(module, shared)).to("cpu", torch.float32).eval()


def _forward(module: nn.Module) -> Forward:
    def run(ids: Sequence[int]) -> Array:
        return call(module, torch.tensor([list(ids)]), f"on {len(ids)} tokens")

    return run
