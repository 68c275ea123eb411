"""What the Chinese V1 model is: its architecture, its tokenizer's fixed ids and its text rules."""

import vpack

LANGUAGE = "zh"
ARCHITECTURE = "tiny_gpt_zh13"
SPECIAL_IDS = vpack.SpecialIds(pad=0, unk=1, bos=2, eos=3)
CONTROL_SYMBOLS = ("<CTX>", "<READ>", "<OUT>")
USER_SYMBOLS = ("\n",)
RESERVED_IDS = {symbol: token for token, symbol in enumerate(CONTROL_SYMBOLS + USER_SYMBOLS, start=4)}

# The sizes of the released model, which the Vime client is written for.
SIZES = {"vocab_size": 12288, "context_length": 128, "d_model": 384, "n_heads": 6, "n_layers": 9, "d_ff": 960}
NORM_EPS = 1e-5

RULES = vpack.TextRules(
    sentence_ends="。！？!?",
    separators="、，,",
    forbidden_ids=(0, 1, 2, *(RESERVED_IDS[symbol] for symbol in CONTROL_SYMBOLS)),
    context_must_round_trip=False,
    sum_dtype="float32",
)

# Within this the client expects a cached graph to agree with the stateless one.
TOLERANCE = {"atol": 3e-4, "rtol": 3e-4}
