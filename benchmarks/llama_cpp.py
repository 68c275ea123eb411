"""llama.cpp's formats on SmolLM2, with the text and the KL divergence of recipes.py.

python benchmarks/llama_cpp.py [--bin FOLDER] [FORMAT...]      needs llama.cpp, `pip install gguf` and `fortunes`

llama.cpp makes an importance matrix from the calibration text, and quantizes. Its weights are then decoded and run
in FP32, so its own rounding of activations does not count against it; nor do the GGUF file's tokenizer and headers.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np

import vpack
from recipes import SMOLLM2, WINDOW, divergence, fortunes

NAMES = {
    "token_embedding": "token_embd",
    "final_norm": "output_norm",
    "blocks": "blk",
    "attention_norm": "attn_norm",
    "attention.query": "attn_q",
    "attention.key": "attn_k",
    "attention.value": "attn_v",
    "attention.projection": "attn_output",
    "ffn.": "ffn_",
}


def gguf_name(name: str) -> str:
    for ours, theirs in NAMES.items():
        name = name.replace(ours, theirs)
    return name


def row_order(name: str, rows: int, head_dim: int) -> vpack.Array:
    """vpack's row for each of llama.cpp's, which rotates neighbouring pairs instead of a head's two halves."""
    order = np.arange(rows)
    rotated = name.endswith(("query.weight", "key.weight"))
    return order.reshape(-1, 2, head_dim // 2).swapaxes(1, 2).reshape(-1) if rotated else order


def write_gguf(path: Path, bundle: vpack.Bundle) -> None:
    config, writer = bundle.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.context_length)
    writer.add_embedding_length(config.d_model)
    writer.add_block_count(config.n_layers)
    writer.add_feed_forward_length(config.d_ff)
    writer.add_head_count(config.n_heads)
    writer.add_head_count_kv(config.n_kv_heads)
    writer.add_layer_norm_rms_eps(config.norm_eps)
    writer.add_rope_freq_base(config.rotary.theta)
    model = json.loads(bundle.tokenizer.files["tokenizer.json"])["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(model["vocab"], key=model["vocab"].get))
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]])
    writer.add_add_bos_token(False)
    for name, weight in bundle.weights.items():
        writer.add_tensor(gguf_name(name), weight[row_order(name, len(weight), config.head_dim)])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_gguf(path: Path, bundle: vpack.Bundle) -> tuple[vpack.Weights, int]:
    """The decoded weights, and the bytes of their data."""
    tensors, weights = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}, {}
    for name, weight in bundle.weights.items():
        tensor = tensors[gguf_name(name)]
        decoded = gguf.dequantize(tensor.data, tensor.tensor_type).reshape(weight.shape)
        weights[name] = np.asarray(decoded[np.argsort(row_order(name, len(weight), bundle.config.head_dim))])
    return weights, sum(int(tensor.n_bytes) for tensor in tensors.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", default=["Q4_0", "IQ4_NL", "Q4_K_M"])
    parser.add_argument("--bin", type=Path, default=Path(), help="the folder of llama.cpp's programs, if not on PATH")
    arguments = parser.parse_args()

    def run(program: str, *words: object) -> str:
        done = subprocess.run([arguments.bin / program, *map(str, words)], capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"{program} failed:\n{done.stderr[-2000:]}")
        return done.stdout + done.stderr

    bundle = vpack.load_source(vpack.Source.parse(SMOLLM2))
    texts, fp32 = fortunes(bundle.tokenizer), vpack.Decoder(bundle.config, bundle.weights).sequence_logits
    with tempfile.TemporaryDirectory() as folder:
        source, text, matrix, small = (Path(folder, name) for name in ("f32.gguf", "text", "matrix.gguf", "q.gguf"))
        write_gguf(source, bundle)
        text.write_text(texts.calibration, encoding="utf-8")
        log = run("llama-imatrix", "-m", source, "-f", text, "-o", matrix, "-c", WINDOW)
        # A wrong conversion would spoil the importance matrix, and show here as a perplexity in the thousands.
        print(
            run("llama-imatrix", "--version").strip(), *(line for line in log.splitlines() if "PPL" in line), sep="\n"
        )
        print("\n| format | tensors, MB | KL | same top-1 |\n|---|---|---|---|")
        for name in arguments.formats:
            run("llama-quantize", "--imatrix", matrix, source, small, name)
            weights, size = read_gguf(small, bundle)
            kl, same = divergence(fp32, vpack.Decoder(bundle.config, weights).sequence_logits, texts.held_out)
            print(f"| {name} | {size / 1e6:.2f} | {kl:.4f} | {same:.1%} |", flush=True)


if __name__ == "__main__":
    main()
