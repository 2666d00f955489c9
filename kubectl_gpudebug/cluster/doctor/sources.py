"""Whether `top` would get figures. A few exporters of each kind stand for all."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from kubectl_gpudebug.analysis.model.checklist import Check
from kubectl_gpudebug.cluster.doctor.scope import Scope, ask_for, bounded
from kubectl_gpudebug.cluster.top import notes
from kubectl_gpudebug.cluster.top.pods import UNFINISHED
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.cluster.top.scrapes.exporters import Exporter, find_exporters
from kubectl_gpudebug.cluster.top.scrapes.fetch import Failure, scrape_pod
from kubectl_gpudebug.text.units import counted

_SAMPLED = 3
_INSTALL = "attach and explain need neither. For top:\n  kubectl gpu-debug monitor install"


def check_sources(scope: Scope, reader: Reader) -> Iterator[Check]:
    node = scope.plan.pod.spec.node_name if scope.plan else ""
    fields = f"{UNFINISHED},spec.nodeName={node}" if node else UNFINISHED
    found, searched_everywhere = find_exporters(reader, fields, scope.namespace)
    if not found:
        detail = f"found neither the monitor nor dcgm-exporter{f' on {node}' if node else ''}"
        if searched_everywhere:
            yield Check("metrics", "warn", f"{detail}, so top shows allocations only", _INSTALL)
        else:
            fix = ask_for(["top"], scope.namespace, "--source-namespace", "NAMESPACE")
            yield Check("metrics", "unknown", f"{detail} in the namespaces whose pods you may list", fix)
        return

    def failure_of(exporter: Exporter) -> Failure | None:
        result = scrape_pod(reader, exporter)
        return result if isinstance(result, Failure) else None

    by_source = {source: sorted(each for each in found if each.source == source) for source in notes.SOURCE_NAMES}
    samples = {source: [each for each in alike if each.running][:_SAMPLED] for source, alike in by_source.items()}
    asked = [each for sample in samples.values() for each in sample]
    with ThreadPoolExecutor(2 * _SAMPLED) as pool:
        failures = {each: failure for each, failure in zip(asked, pool.map(failure_of, asked), strict=True) if failure}
    lines = [
        f"{notes.SOURCE_NAMES[source]} is on {counted(len({each.node for each in by_source[source]}), 'node')}; "
        f"{sum(each not in failures for each in sample)} of {len(sample)} asked gave figures"
        for source, sample in samples.items()
        if by_source[source]
    ]
    failures |= {each: Failure("not-running", f"pod {each.name} has not started") for each in found if not each.running}
    troubles = list(notes.about_failures(failures))
    fix = troubles[0].next_step if troubles else ""
    if refused := [each for each, failure in failures.items() if failure.id == "proxy-forbidden"]:
        fix = ask_for(["top"], scope.namespace, "--source-namespace", refused[0].namespace)
    lines += [bounded(note.cause) for note in troubles]
    yield Check("metrics", "warn" if troubles else "pass", "\n".join(lines), fix)
