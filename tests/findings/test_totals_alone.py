"""The monitor's findings, from probes that trace in windows and give no single calls."""

from tests.findings.recorded import records_of
from tests.unit.scrapes import Node


def test_the_miner_is_found_and_healthy_jobs_look_neither_faulty_nor_suspect():
    def scrape(name):
        node = Node()
        node.trace(records_of(f"windows-{name}"))
        return node.scrape()

    miner, *healthy = map(scrape, ("miner", "training", "server"))
    assert miner.value("finding_active", finding="suspected-mining", category="security") == 1
    assert miner.value("finding_rank", finding="suspected-mining") == 1
    for job in healthy:
        assert job.value("tracer_coverage_ratio") < 1
        assert job.value("estimated_launches_per_second") > 0
        # A loaded machine can truly slow a job down while it is recorded.
        assert not job.rows("finding_active", category="fault") + job.rows("finding_active", category="security")
