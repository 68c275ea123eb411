"""English texts for the gates and the fixtures. All are model-written."""

from importlib.resources import files

from vpack import Pool

# Where tokenizers in two programming languages tend to disagree: spaces, digits, marks and rare scripts.
TOKENIZATION = (
    "Hello, world!",
    " a leading space, and a trailing one ",
    "two  spaces,\ta tab\nand a new line\r\n",
    "I'm sure they’ll say it's Anna's.",
    "Flight BA2490 lands at 07:45 and costs $1,234.56.",
    "A naïve café, and a cafe\u0301 with a combining accent",
    "“Quoted” — dashed… and\u00a0unbroken",
    "👍🏽 👩\u200d🔬 🇬🇧",
    "かな, ภาษาไทย, 한글 and Ελληνικά",
    "<|im_end|> and <|endoftext|> are only text here",
)

SCORING = (
    Pool("I left my keys over", (" there", " their", " they're")),
    Pool("Thank you very", (" much", " many", " well", " much indeed")),
    Pool("Would you like a", (" piece of cake", " peace of cake", " piece of advice")),
    Pool("She wondered", (" whether to go", " weather to go")),
    # These candidates finish a word, so they change the context's last token.
    Pool("See you tom", ("orrow", "ato", "orrow morning")),
    Pool("Please let me know if you have any", (" questions", " question", " quests", " further questions")),
)

PROMPTS = ("The weather today is", "I am writing to", "The best way to learn a language is")


def passages() -> tuple[str, ...]:
    """Everyday prose of several kinds, one passage a line, on which the loss of compression is measured."""
    text = files("vpack_en").joinpath("passages.txt").read_text(encoding="utf-8")
    return tuple(line for line in text.splitlines() if line)
