"""The parts of Vime's manifests and fixtures that other apps have no use for."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from vpack.clients.documents import ClientParts
from vpack.graphs.engine import in_groups
from vpack.inference.generator import Phrase
from vpack.io.hashes import sha256_json
from vpack.parallel import map_threads
from vpack.release.manifest import Manifest
from vpack.types import stored_form

_PROMPTS_AT_ONCE = 2
_GATED = {"silu": "swiglu", "gelu": "geglu", "gelu_tanh": "geglu_tanh", "relu": "reglu"}


class DocumentParts(ClientParts):
    """Parts from which a plugin puts together its app's manifests and fixtures. Each is a JSON value."""

    def compression(self) -> dict[str, Any]:
        manifest = self.release.manifest
        counts = Counter(tensor.format for tensor in manifest.tensors)
        plain_int8 = {name.partition("-")[0] for name in counts} - {"fp32"} == {"int8"}
        measured = any(gate.name == "quality" for gate in manifest.gates)
        review = "The release's report has the quality gate's figures." if measured else "Nothing was compressed."
        return {
            "kind": f"{'linear8' if plain_int8 else manifest.recipe}_fp32_compute",
            "quantization": {"recipe": manifest.recipe, "tensors": dict(sorted(counts.items()))},
            "strict_fp32_logits_alignment_passed": manifest.strict_fp32_alignment_passed,
            "quality_review": f"{review} No person's review is recorded.",
        }

    def gates_sha256(self) -> str:
        """Hash manifest.json's `gates`, which names each gate that passed and the packages that it ran."""
        return sha256_json(self.release.manifest.gates)

    def metadata(self, graph: str) -> dict[str, Any]:
        """Describe the model, package and runtime that a fixture's numbers come from."""
        manifest, header = self.release.manifest, self.header()
        copied = ("architecture", "model_version", "checkpoint_sha256", "tokenizer_sha256", "bundle_manifest_sha256")
        return {
            **{key: header[key] for key in copied},
            **{
                key: manifest.provenance.details.get(key) for key in ("checkpoint_step", "deployment_checkpoint_sha256")
            },
            "model": _describe_model(manifest),
            "precision": manifest.recipe,
            "device": "cpu",
            "compute_units": header["compute_units"],
            "environment": {"runtime": self.release.runtime, "graph": graph},
            "coreml_manifest_sha256": self.release.package_sha256(graph),
        }

    def phrases(self, graph: str, prompts: Sequence[str]) -> list[list[Phrase]]:
        """Find each prompt's phrases as the client does, which blocks none.

        Batches have a fixed size, so the numbers do not depend on the core count.
        """
        jobs = [
            partial(self.release.generator(graph, allow_offensive=True).phrases_many, group)
            for group in in_groups(prompts, _PROMPTS_AT_ONCE)
        ]
        return [phrases for group in map_threads(lambda job: job(), jobs) for phrases in group]


def _describe_model(manifest: Manifest) -> dict[str, Any]:
    """Return the 13 keys of VimeML's config, and after them each setting that those do not imply."""
    config = manifest.config
    sizes = {"vocab_size": config.vocab_size, "context_length": config.context_length}
    if not config.is_decoder or {tensor.name: tensor.shape for tensor in manifest.tensors} != config.weight_shapes():
        return sizes  # the plugin's own architecture, which the rest of the config does not describe
    biases = {key: getattr(config, key) for key in ("qkv_bias", "projection_bias", "ffn_bias")}
    has_bias = any(biases.values())
    implied = {
        "n_kv_heads": config.n_heads,
        "head_dim": config.d_model / config.n_heads,
        "qk_norm": False,
        "rotary": None,
        "windows": (),
        "layer_rotaries": (),
        "parallel_residual": False,
        "output_norms": False,
        "embedding_scale": 1,
        "attention_scale": None,
        **dict.fromkeys(biases, has_bias),
    }
    return {
        **sizes,
        **{key: getattr(config, key) for key in ("d_model", "n_heads", "n_layers", "d_ff", "norm_eps", "norm")},
        "activation": _GATED[config.activation] if config.gated_ffn else config.activation,
        "bias": has_bias,
        "tie_embeddings": config.tie_embeddings,
        "position_embedding": "rotary" if config.rotary else "learned",
        "dropout": 0.0,
        **{key: stored_form(own) for key, usual in implied.items() if (own := getattr(config, key)) != usual},
    }
