"""The monitor's findings, from real probes that trace in windows and give no single calls."""

from concurrent.futures import ThreadPoolExecutor

from tests.findings.scenario import trace_scenario
from tests.unit.scrapes import Node

# These scenarios make few calls, so it takes a far lower limit than the monitor's 1% to trace them in windows.
MAX_OVERHEAD_PCT = {"miner": 0.006, "training": 0.15, "llm-server": 0.03}


def test_the_miner_is_found_and_healthy_jobs_look_neither_faulty_nor_suspect(tmp_path):
    def scrape(name):
        node = Node()
        node.trace(
            trace_scenario(tmp_path / name, name, seconds=9, max_overhead_pct=MAX_OVERHEAD_PCT[name], stacks=False)
        )
        return node.scrape()

    with ThreadPoolExecutor() as pool:
        miner, *healthy = pool.map(scrape, MAX_OVERHEAD_PCT)
    assert miner.value("finding_active", finding="suspected-mining", category="security") == 1
    assert miner.value("finding_rank", finding="suspected-mining") == 1
    for job in healthy:
        assert job.value("tracer_coverage_ratio") < 1
        assert job.value("estimated_launches_per_second") > 0
        # A loaded machine can truly slow a job down.
        assert not job.rows("finding_active", category="fault") + job.rows("finding_active", category="security")
