"""What the Japanese V2 model is: its architecture, its tokenizer's fixed ids and its text rules."""

import vpack

LANGUAGE = "ja"
ARCHITECTURE = "tiny_gpt_v2"
SPECIAL_IDS = vpack.SpecialIds(pad=0, unk=1, bos=2, eos=3)

# The sizes of the released model, which the Vime client is written for.
SIZES = {"vocab_size": 16384, "context_length": 128, "d_model": 320, "n_heads": 5, "n_layers": 6, "d_ff": 832}
NORM_EPS = 1e-5

RULES = vpack.TextRules(
    sentence_ends="。！？!?",
    separators="、，,",
    forbidden_ids=(0, 1, 2),
    context_must_round_trip=True,
    sum_dtype="float64",
)
