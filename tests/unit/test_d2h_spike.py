import pytest

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.host import HostSample
from kubectl_gpudebug.records.security import Baseline
from kubectl_gpudebug.records.totals import CopyTotals
from tests.unit import traces as t

MIB = 1 << 20
BURST = [0, 0, 0, 0, 500, 0, 0, 0, 0, 0]
LATER = [0, 0, 0, 0, 0, 0, 250, 250, 0, 0]
QUIET = [0] * 10


def spikes(downloads, sent=None, written=None, *, launches=None, traced=None, baseline=None, node=False):
    """Each list has a figure for each half second; sizes are MiB."""
    records = [t.TARGET, t.process(), t.start(), *([Baseline(bytes_per_s=baseline)] if baseline else [])]
    for n, size in enumerate(downloads):
        outflows = {"network_sent_bytes": sent, "disk_written_bytes": written}
        known = {field: sizes[n] * MIB for field, sizes in outflows.items() if sizes}
        records.append(HostSample(t.EPOCH + n * t.HALF, t.EPOCH + (n + 1) * t.HALF, host_network=node, **known))
        share = traced[n] if traced else 1
        calls = [t.timed(t.LAUNCH, (launches[n] if launches else 100, 4000))] if share else []
        copies = [CopyTotals("DtoH", 1, size * MIB + 4)] if share else []
        records.append(t.interval(n, t.totals(1, int(t.HALF * share), calls=calls, copies=copies)))
    return [(f.severity, f.title, *f.evidence, f.fix) for f in summarize(records).findings if f.id == "d2h-spike"]


def test_a_spike_that_then_leaves_the_pod_is_a_warning_that_admits_its_doubt():
    ((severity, title, *_, fix),) = spikes(BURST, LATER, QUIET)
    assert (severity, title) == ("warning", "500 MiB was copied off the GPU, and 500 MiB was sent over the network")
    assert "network filesystem or an object store looks the same" in fix


@pytest.mark.parametrize("sent", [QUIET, [900] * 5 + [960] * 5], ids=["silent", "gradients on a socket"])
def test_a_spike_that_goes_to_disk_is_a_checkpoint(sent):
    ((severity, title, *_),) = spikes(BURST, sent, LATER)
    assert (severity, title) == ("info", "500 MiB was copied off the GPU and written to disk, like a checkpoint")


def test_writing_to_disk_too_does_not_excuse_an_upload():
    assert spikes(BURST, LATER, LATER)[0][0] == "warning"


def test_unknown_counters_are_not_zero():
    ((severity, _, _, outflows, _),) = spikes(BURST)
    assert (severity, outflows) == ("info", "Beyond the usual, n/a went to disk and n/a to the network")


def test_on_the_nodes_network_only_a_like_amount_counts():
    assert spikes(BURST, LATER, node=True)[0][0] == "warning"
    assert spikes(BURST, [10 * size for size in LATER], node=True)[0][0] == "info"


def test_traffic_long_after_the_spike_is_not_its():
    assert spikes(BURST + [0] * 70, [0] * 78 + [250, 250])[0][0] == "info"


@pytest.mark.parametrize(
    ("downloads", "options"),
    [
        ([500] * 10, {}),
        ([0, 0, 0, 40, 0], {}),
        ([0, 0, 0, 200] * 4, {}),
        ([1, 1, 1, 90, 90], {"launches": [10, 10, 10, 900, 900]}),
        ([0, 0, 0, 90, 90], {"launches": [0, 0, 0, 900, 900]}),
        ([500] * 6, {"traced": [0, 0, 0, 1, 1, 1]}),
        (BURST, {"baseline": (("DtoH", 50.0 * MIB),)}),
    ],
    ids=["steady", "small", "rhythm", "more requests", "first requests", "untraced start", "bursty baseline"],
)
def test_what_is_usual_for_the_job_is_no_spike(downloads, options):
    assert not spikes(downloads, downloads, **options)


def test_a_baseline_shows_a_drain_that_began_before_the_trace():
    baseline = (("DtoH", 80.0), ("network_sent", 0.0))
    ((severity, title, rates, *_),) = spikes([50] * 10, [50] * 10, baseline=baseline)
    assert (severity, "sent over the network" in title) == ("warning", True)
    assert "100 MiB/s for 5.0 s, against 80 B/s in the baseline" in rates
    assert spikes([50] * 10, QUIET, QUIET, baseline=baseline)[0][0] == "warning"
    assert spikes([50] * 10, QUIET, [50] * 10, baseline=baseline)[0][0] == "info"


def test_a_partly_traced_spike_is_a_lower_bound():
    assert spikes(BURST, traced=[0.5] * 10)[0][1].startswith("At least 500 MiB")
