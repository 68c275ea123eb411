"""The zh-v2 line, which converts pinyin. Vime loads it as the batch graph."""

from dataclasses import replace
from string import ascii_lowercase, ascii_uppercase

from vpack.contrib.vime import ModelLine, kv_batch, zh13

# The model saw the current sentence alone, and the typed letters with nothing between the syllables.
PROMPT = replace(zh13.PROMPT, context_after="\n。！？!?", reading_map=(ascii_uppercase + " '’", ascii_lowercase))

LINE = ModelLine(
    family=zh13.family("zh", "zh-v2", "vimeml-zh-v2-", PROMPT),
    released=zh13.RELEASED,
    default_graphs=("batch",),
    packages={
        "stateless": "TinyChineseV2",
        "kv": "TinyChineseV2KVChunk",
        "rank": "TinyChineseV2Rank",
        "batch": "TinyChineseV2KVBatchV4FP32KV",
        "merged": "TinyChineseV2Merged",
    },
    tokenizer="VimeChineseTokenizerV1.model",
    manifests={"batch": "VimeLMManifestZhV2KVBatchV4-fp32kv.json"},
    fixtures=kv_batch.SCORE_FIXTURE,
    documents=kv_batch.documents,
)
