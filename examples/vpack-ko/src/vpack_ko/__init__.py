"""Korean for vpack. Every hook has a default, so these are only the ones that differ."""

import vpack


@vpack.hookimpl
def fixture_texts() -> vpack.FixtureTexts:
    return vpack.FixtureTexts(
        # Where an app's tokenizer could go wrong: a decomposed syllable, lone letters, and mixed scripts.
        tokenization=("안녕하세요, 반가워요!", "\u1112\u1161\u11ab글", "ㅋㅋㅋ ㅠㅠ", " KTX 3호차  7A 🙂"),
        scoring=(
            vpack.Pool("커피를", (" 마셔요", " 먹어요", " 입어요")),
            vpack.Pool("감기가 빨리", (" 나았으면", " 낳았으면")),
            vpack.Pool("내일 학교", ("에", "를", "에서")),  # particles, which join the word before
        ),
        prompts=("오늘은", "이번 주말에"),
        quality=(),  # so each model is measured on its own held-out text, or on --texts
    )


@vpack.hookimpl
def resource_names(bundle: vpack.Bundle, recipe: vpack.Recipe) -> vpack.ResourceNames:
    return vpack.standard_names("Korean", bundle, recipe)


@vpack.hookimpl
def training_setup() -> vpack.TrainingSetup:
    return vpack.TrainingSetup(vocab_size=12000)  # the common syllables alone take some 2,000 tokens
