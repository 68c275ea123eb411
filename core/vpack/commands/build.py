"""`build`: one language's release."""

from typing import Any

from vpack.building.job import BuildJob, Built
from vpack.building.publish import publish
from vpack.config.settings import make_settings
from vpack.messages import Progress, silent
from vpack.plugins.language import Language


def build(lang: str | Language, *, progress: Progress = silent, **keys: Any) -> Built:
    """Build and check a release. `keys` are those of a config target, which `Settings` lists.

    `lang` is a language's code, or a `Language` made from a plugin object. A failed gate raises
    `CheckError`, and bad input `InputError`; either way the output is left as it was. Without `force`, an output
    that exists is refused unless it is up to date.
    """
    code, language = (lang.code, lang) if isinstance(lang, Language) else (lang, None)
    return publish(BuildJob(make_settings({"lang": code, **keys}), progress, language))
