"""Chinese V1: VimeML's models, packaged for the Vime keyboard.

Each hook imports its own module, so that listing the plugins loads neither NumPy nor SentencePiece.
"""

from __future__ import annotations

from pathlib import Path

import vpack


@vpack.hookimpl
def load_bundle(source: vpack.Source) -> vpack.Bundle:
    from vpack_zh_v1.sources import FAMILY

    return FAMILY.load(source)


@vpack.hookimpl
def fixture_texts(bundle: vpack.Bundle) -> vpack.FixtureTexts:
    from vpack_zh_v1.texts import read_texts

    return vpack.fitting_texts(read_texts(), bundle)


@vpack.hookimpl
def resource_names(
    bundle: vpack.Bundle, graphs: tuple[str, ...], recipe: vpack.Recipe, merge: bool
) -> vpack.ResourceNames:
    from vpack_zh_v1.names import choose_names

    return choose_names(bundle, graphs, recipe, merge)


@vpack.hookimpl
def client_documents(release: vpack.Release, texts: vpack.FixtureTexts) -> list[vpack.Document] | None:
    from vpack_zh_v1.documents import make_documents

    return make_documents(release, texts)


@vpack.hookimpl
def load_cases(path: Path) -> list[vpack.Case] | None:
    from vpack_zh_v1.benchmark import read_cases

    return read_cases(path)
