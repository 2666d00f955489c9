"""A job's report: the page of the whole, with its ranks and each pod's own report inside it."""

import io
import re
from collections.abc import Sequence

from markupsafe import Markup
from msgspec.structs import replace
from rich.text import Text

from kubectl_gpudebug.analysis.job.verdict import Job
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views.html.report import html_report
from kubectl_gpudebug.views.job import print_job

# All text in a report is escaped, so these can only match its own markup.
_SECTION_ID = re.compile(r'<section id="[^"]*"')
_EXPLANATION = re.compile(r'<section id="explanation">.*?</section>', re.DOTALL)

_RANKS = Markup(
    '<section id="ranks"><h2>Ranks <small>as <code>explain</code> prints them, to paste into a ticket</small></h2>\n'
    '<pre class="panel">{}</pre></section>\n'
)
_POD = Markup('<details class="panel"><summary>{} <span class="badge {}">{}</span></summary>{}</details>\n')
_PODS = Markup('<section id="pods"><h2>Pods <small>each as it would be judged alone</small></h2>\n{}</section>\n')


def job_report(job: Job, pod_reports: Sequence[str]) -> str:
    """`pod_reports` are whole pages, in the roster's order."""
    named = replace(job.summary, target=replace(job.summary.target, pod=job.roster.name))
    page = _EXPLANATION.sub("", html_report(named, ()))
    print_job(job, text := io.StringIO())
    ranks = _RANKS.format("\n".join(map(printable, Text.from_ansi(text.getvalue()).plain.splitlines())))
    pods = Markup().join(
        _POD.format(printable(f"{member.pod} on {member.node or 'no node'}"), pod.verdict, pod.verdict, _body(report))
        for member, pod, report in zip(job.roster.members, job.pods, pod_reports, strict=True)
    )
    verdict, end, rest = page.partition("</section>")
    return f"{verdict}{end}\n{ranks}{_PODS.format(pods)}{rest}"


def _body(report: str) -> Markup:
    return Markup(_SECTION_ID.sub("<section", report.partition("<main>")[2].rpartition("</main>")[0]))
