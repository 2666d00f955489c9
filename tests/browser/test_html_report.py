from msgspec.structs import replace

from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.summarize import Fold
from kubectl_gpudebug.views.html.report import html_report
from tests.browser.chromium import Page
from tests.unit.sampled_job import explained
from tests.unit.test_stall_views import TWO_CAUSES
from tests.unit.traces import training

MARKUP = (
    "\"'></title></style></pre></svg><script>document.title='owned'</script><img src=x.png onerror=alert(1)>"
    "<a href=javascript:alert(1)>a</a>{{7*7}}&lt;<!--"
)
HOSTILE = f"{MARKUP}\u202e\0\x1b[2J{'W' * 600}"


def test_the_flame_graph_is_drawn_to_scale(tmp_path):
    (path := tmp_path / "report.html").write_text(html_report(explained(TWO_CAUSES, workers=2), ()))

    with Page(path) as page:
        width = "document.querySelector('{}').getBoundingClientRect().width".format
        assert 0.7 < page.evaluate(width(".flame rect")) / page.evaluate(width(".flame")) < 0.8
        assert page.evaluate("document.querySelectorAll('script').length") == 0
        assert page.events("Log.entryAdded") == []


def test_hostile_names_stay_text_in_a_styled_page_that_loads_and_runs_nothing(tmp_path):
    fold = Fold()
    for record in training(text=HOSTILE):
        fold.add(record)
    finding = Finding(id="input-starved", severity="warning", title=HOSTILE, evidence=(HOSTILE,), fix=HOSTILE)
    path = tmp_path / "report.html"
    path.write_text(html_report(replace(fold.summary(), verdict="problem", findings=(finding,)), fold.timeline.spans))

    with Page(path) as page:
        shown = f"{MARKUP}\\u202e\\x00\\x1b[2J{'W' * 600}"
        for selector in ("title", "h1", ".card h3", ".fix", "#tables details", "#blind-spots li"):
            assert shown in page.evaluate(f"document.querySelector('{selector}').textContent"), selector
        assert page.evaluate("document.querySelectorAll('script, img, a, [onerror]').length") == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate("getComputedStyle(document.querySelector('.card')).borderLeftWidth") == "5px"
        assert page.evaluate("document.querySelector('#timeline .line').getBoundingClientRect().width") > 200
        assert [sent["request"]["url"] for sent in page.events("Network.requestWillBeSent")] == [path.as_uri()]
        assert page.events("Log.entryAdded") == []

        # Should escaping ever fail, the policy stops a script.
        page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))")
        assert page.evaluate("typeof ran") == "undefined"
