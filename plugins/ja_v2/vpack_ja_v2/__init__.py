"""Japanese: VimeML's models, packaged for the Vime keyboard. Each model line is one module."""

from pathlib import Path

import vpack
from vpack.contrib.vime import VimePlugin

_PLUGIN = VimePlugin(
    stem="Japanese",
    lines=("vpack_ja_v2.v2:LINE", "vpack_ja_v2.v6:LINE"),
    read_texts="vpack_ja_v2.texts:read_texts",
    read_cases="vpack_ja_v2.benchmark:read_cases",
)

load_bundle, fixture_texts, resource_names = _PLUGIN.load_bundle, _PLUGIN.fixture_texts, _PLUGIN.resource_names
client_documents, load_cases, training_setup = _PLUGIN.client_documents, _PLUGIN.load_cases, _PLUGIN.training_setup


@vpack.hookimpl
def lexicon() -> vpack.Lexicon:
    from vpack_ja_v2 import kana, words

    blocked = Path(__file__).with_name("blocked.txt")
    return vpack.Lexicon(lists=(words.words(),), blocked=(blocked,), readings=kana.RULES)
