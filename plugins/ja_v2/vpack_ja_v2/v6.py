"""The ja-v6 line, which converts kana. Vime loads it as the batch graph, with an index of its tokens' readings."""

from dataclasses import replace

from vpack.contrib.vime import ModelLine, kv_batch, zh13
from vpack_ja_v2 import kana_index

PROMPT = replace(zh13.PROMPT, reading_map=(kana_index.KATAKANA, kana_index.HIRAGANA))

LINE = ModelLine(
    family=replace(zh13.family("ja", "ja-v6", "vimeml-ja-v6-", PROMPT), companions=kana_index.NAMES),
    released=zh13.RELEASED,
    default_graphs=("batch",),
    packages={
        "stateless": "TinyJapaneseV6",
        "kv": "TinyJapaneseV6KV",
        "rank": "TinyJapaneseV6Rank",
        "batch": "TinyJapaneseV6KVBatchV4FP32KV",
        "merged": "TinyJapaneseV6Merged",
    },
    tokenizer="VimeJapaneseTokenizerV6.model",
    manifests={"batch": "VimeLMManifestJaKVBatchV4-fp32kv.json"},
    fixtures=kv_batch.SCORE_FIXTURE,
    read_resources=kana_index.with_kana_index,
    needed_resources={kana_index.RESOURCE: f"give VimeML's kana index with --asset {kana_index.ASSET}=FILE"},
    documents=kv_batch.documents,
)
