"""Chinese: VimeML's models, packaged for the Vime keyboard. Each model line is one module."""

from pathlib import Path

import vpack
from vpack.contrib.vime import VimePlugin

_PLUGIN = VimePlugin(
    stem="Chinese",
    lines=("vpack_zh_v1.v1:LINE", "vpack_zh_v1.v2:LINE"),
    read_texts="vpack_zh_v1.texts:read_texts",
    read_cases="vpack_zh_v1.benchmark:read_cases",
)

load_bundle, fixture_texts, resource_names = _PLUGIN.load_bundle, _PLUGIN.fixture_texts, _PLUGIN.resource_names
client_documents, load_cases, training_setup = _PLUGIN.client_documents, _PLUGIN.load_cases, _PLUGIN.training_setup


@vpack.hookimpl
def lexicon() -> vpack.Lexicon:
    from vpack_zh_v1 import pinyin

    blocked = Path(__file__).with_name("blocked.txt")
    return vpack.Lexicon(lists=(pinyin.words(),), blocked=(blocked,), readings=pinyin.RULES)
