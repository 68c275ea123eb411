import re
from dataclasses import replace

import pytest

import vpack
from support.cli import invoke
from vpack.compression.formats import CurvePoint
from vpack.release.page import curve as size_curve
from vpack.release.page import margin
from vpack.release.page import render_report as render
from vpack.release.report import Check, ConversionSample, CorrectionSample, Gate, Report, Samples

MARKUP = "<script>`<b id=x>`</script>\"'&"


def render_report(report):
    return render(report.to_json())


@pytest.fixture
def report(tiny_release):
    return Report.read(tiny_release)


def test_the_verdict_comes_first_and_the_page_needs_nothing_else(report, tiny_release):
    page = render_report(report)
    assert page == (tiny_release / "report.html").read_text()
    assert re.findall("<h[12]>(.*)</h", page)[:3] == ["Passed", "What it suggests", "Size and quality"]
    assert report.footprint.verdict in page[: page.index("</header>")]
    assert "portable runtime, not Core ML</b>: fp32, compressed, quality" in page
    assert page.count('"state">not run') == len(report.not_run) > 0
    assert not re.search(r"<script|src=|href=|url\(", page)


def test_the_samples_are_what_the_release_answers(english_release):
    samples, page = Report.read(english_release).samples, (english_release / "report.html").read_text()
    assert (len(samples.completions), len(samples.corrections), samples.conversions) == (4, 4, ())
    completer = vpack.Release.open(english_release).completer()
    for each in samples.completions:
        assert each.suggestions == tuple(word.text for word in completer.complete(each.text)) != ()
        assert f">{each.suggestions[0]}</span>" in page
    for each in samples.corrections:
        assert each.typed != each.meant
        assert each.correction == completer.complete(each.context + each.typed).correction


def test_a_wrong_sample_says_what_was_meant(report):
    corrections = (CorrectionSample("a ", "cta", "cat", "cat"), CorrectionSample("a ", "dgo", "dog", None))
    conversions = (ConversionSample("", "tianqi", "天气", ("天启", "天气")),)
    page = render_report(replace(report, samples=Samples((), corrections, conversions)))
    rows = re.findall('<section class="sample">(.*?)</section>', page, re.DOTALL)
    assert [" ".join(re.sub("<.*?>", "", row).split()) for row in rows] == [
        "a cta cat",
        "a dgo left as typed meant dog",
        "tianqi 天启 天气 meant 天气",
    ]


def test_an_operation_that_no_phone_has_run_is_in_the_header_and_is_printed(report, tiny_source, plugin, tmp_path):
    assert "Warning:" not in render_report(report)
    arguments = ("--lang", "xx", "--source", tiny_source, "--recipe", "pal6", "--graphs", "stateless")
    printed = invoke("build", *arguments, "--output", tmp_path / "out").stdout
    header = (tmp_path / "out/report.html").read_text().partition("</header>")[0]
    assert all(re.search("Warning:.*known to run in a keyboard: constexpr_lut", text) for text in (printed, header))


def test_users_text_stays_text(report):
    *others, quality = report.gates
    texts = {
        "samples": [{"prompt": MARKUP, "fp32": MARKUP, "compressed": "猫"}],
        "ranking_changes": [{"context": MARKUP, "fp32": [MARKUP], "compressed": [MARKUP], "top1_changed": True}],
    }
    quality = replace(quality, figures=quality.figures | texts, checks=(Check(MARKUP, error=MARKUP),))
    tensors = (replace(report.tensors[0], name=MARKUP, reason=MARKUP),)
    changes = {"model_version": MARKUP, "notes": (MARKUP,), "sizes": {MARKUP: 1}, "tensors": tensors}
    samples = Samples((), (), (ConversionSample(MARKUP, MARKUP, MARKUP + "a", (MARKUP,)),))
    page = render_report(replace(report, gates=(*others, quality), samples=samples, **changes))
    assert "<script" not in page
    assert "<b id" not in page
    assert 'lang="xx">&lt;script&gt;' in page


def test_control_characters_are_shown_as_escapes(report):
    text = "a\x1b[2J\u202eb"
    *others, quality = report.gates
    samples = {"samples": [{"prompt": text, "fp32": text, "compressed": "猫\u3000"}]}
    quality = replace(quality, figures=quality.figures | samples, checks=(Check(text, error=text),))
    page = render_report(replace(report, gates=(*others, quality), notes=(text,), model_version=text))
    assert not {"\x1b", "\u202e"} & set(page)
    assert r'lang="xx">a\x1b[2J\u202eb<' in page
    assert "猫\u3000" in page


def test_what_compression_is_expected_to_do_raises_no_alarm(report):
    page = render_report(report)
    assert "outside the" not in page
    assert "That is expected" in page


def test_hundreds_of_checks_open_as_a_line_for_each_graph_with_failures_first(report):
    checks = [
        Check(
            f"case {n}",
            graph,
            "the source",
            "wrong" if (graph, n) == ("rank", 7) else None,
            {"tolerance_used": n / 1000},
        )
        for graph in ("kv", "batch", "rank")
        for n in range(100)
    ]
    page = render_report(replace(report, gates=(Gate(name="fp32", summary="", checks=tuple(checks)),)))
    lines = re.findall('<details class="group"><summary>(.*?)</summary>', page, re.DOTALL)
    assert [" ".join(re.sub("<.*?>", "", line).split()) for line in lines] == [
        "rank, against the source: 1 of 100 failed, such as case 7: wrong",
        "kv, against the source: 100 passed, within 9.9% of the tolerance",
        "batch, against the source: 100 passed, within 9.9% of the tolerance",
    ]
    assert page.count("<tr><td>case ") == 300


def test_a_build_that_failed_at_once(report):
    gate = Gate(name="source", summary="", checks=(Check("finite weights", error="a holds NaN"),))
    page = render_report(replace(report, gates=(gate,), sizes={}, tensors=(), compression={}))
    assert "<h1>Failed" in page
    assert "a holds NaN" in page[: page.index("</header>")]
    assert "No package was run" in page
    assert re.findall("<h2>(.*)</h", page)[0] == "Gates"


def test_each_runtime_is_named_with_its_own_gates(report):
    native = Gate(name="native", summary="", runtime="native", checks=(Check("probes"),))
    page = render_report(replace(report, gates=(*report.gates, native)))
    assert "Core ML on a Mac</b>: native." in page
    assert "not Core ML</b>: fp32" in page


@pytest.mark.parametrize(
    ("case", "value", "limit", "used"),
    [("mean_kl", 0.02, 0.01, 2), ("top1_agreement", 0.95, 0.9, 0.5), ("perplexity_ratio", 1.01, 1.1, 0.1)],
)
def test_margins(case, value, limit, used):
    gate = {"passed": used <= 1, "checks": [{"case": case, "figures": {"value": value, "limit": limit}}]}
    assert margin(gate).used == pytest.approx(used)


def test_the_curve_is_drawn_to_scale(report):
    points = [CurvePoint(10**6, 0.1), CurvePoint(2 * 10**6, 0.01, True), CurvePoint(3 * 10**6, 0.001)]
    chart = size_curve([vars(point) for point in points], 0.1)
    assert [point[:2] for point in (*chart.points, chart.measured)] == [(0, 100), (50, 50), (100, 0), (50, 100)]
    for curve in (points, [CurvePoint(10**6, 0.0, True)]):
        assert "Size against quality" in render_report(replace(report, compression={"curve": curve}))
