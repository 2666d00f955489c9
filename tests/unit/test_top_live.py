"""Set UPDATE_SCREENS=1 to rewrite the expected screens."""

import contextlib
import os

import pytest
from rich.cells import cell_len

from kubectl_gpudebug.analysis.fleet.gpus import total
from kubectl_gpudebug.analysis.fleet.snapshot import Fleet, Gpu, GpuNode
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.views.top.app import TopApp
from kubectl_gpudebug.views.top.fields import NODES, PENDING, PODS
from kubectl_gpudebug.views.top.plain import Look
from kubectl_gpudebug.views.top.screen import draw
from kubectl_gpudebug.views.top.state import TABLES, State
from tests.unit import fleets
from tests.unit.fleets import pod
from tests.unit.test_live_view import SCREENS, Viewer, in_event_loop
from tests.unit.traces import HOSTILE


class Clock:
    now_s = 0.0

    def __call__(self):
        return self.now_s


def state_of(fleet, clock=None, one_pod=False, **look):
    return State(fleet, Look(namespaces=True, **look), "prod · all namespaces", clock or Clock(), one_pod=one_pod)


def drawn(state, width=78, height=24):
    return "".join(line.plain.rstrip() + "\n" for line in draw(state, width, height))


def names(state):
    return [row.name for row in state.rows]


@contextlib.asynccontextmanager
async def viewing(state, read=None, attach_command=lambda pod: f"attach {pod.name}"):
    async with TopApp(state, read or (lambda: state.fleet), attach_command).run_test(size=(80, 24)) as pilot:
        viewer = Viewer(pilot, None)
        await viewer.sees("gpu-debug top")
        yield viewer


@pytest.mark.parametrize(
    ("screen", "width", "choose"),
    [
        ("top-pods", 78, lambda state: state.move(1)),
        ("top-pods-wide", 178, lambda state: state.move(2)),
        ("top-nodes", 78, lambda state: state.show(NODES)),
        ("top-pending", 78, lambda state: state.show(PENDING)),
        ("top-one-pod", 78, lambda state: (state.move(1), state.set_detailed(True))),
    ],
)
def test_the_screen(screen, width, choose):
    state = state_of(fleets.mixed(), clock := Clock())
    for clock.now_s in range(1, 9):
        state.take(fleets.mixed())
    choose(state)

    expected = SCREENS / f"{screen}.txt"
    if os.environ.get("UPDATE_SCREENS"):
        expected.write_text(drawn(state, width))
    assert drawn(state, width) == expected.read_text()


@pytest.mark.parametrize(("width", "height"), [(1, 1), (20, 5), (78, 24), (250, 70)])
def test_hostile_names_stay_text_and_inside_the_screen(width, height):
    state = state_of(fleets.hostile(HOSTILE + "漢" * 500))
    for table in TABLES:
        for detailed in (False, True):
            state.show(table)
            state.set_detailed(detailed)
            lines = [line.plain for line in draw(state, width, height)]
            assert len(lines) == height
            assert all(line.isprintable() for line in lines)
            assert width < 78 or max(map(cell_len, lines)) <= width


def test_the_selection_follows_its_pod_and_falls_to_a_neighbour_when_it_goes():
    state = state_of(Fleet((pod("a", 90), pod("b", 50), pod("c", 10))), sort="util")
    state.move(1)

    state.take(Fleet((pod("a", 90), pod("b", 5), pod("c", 10), pod("d", 99))))
    assert (names(state), state.row.name) == (["d", "a", "c", "b"], "b")

    state.take(Fleet((pod("a", 90), pod("c", 10))))
    assert state.row.name == "c"


def test_the_details_of_a_pod_that_has_gone_are_not_replaced_by_anothers():
    state = state_of(Fleet((pod("a"), pod("b"))))
    state.set_detailed(True)

    state.take(Fleet((pod("b"),)))

    assert state.row is None
    assert "The pod has gone" in drawn(state)


def test_figures_grow_stale_without_a_snapshot_and_the_sparkline_keeps_the_gap():
    state = state_of(Fleet((pod("a", 100),)), clock := Clock())
    assert "100%?" not in drawn(state)

    clock.now_s = 20
    assert "100%?" in drawn(state)
    assert "monitor, up to 22s old (stale)" in drawn(state)

    state.take(Fleet((pod("a", 50),)))
    assert list(state.history["ml", "a"]) == [100, *[None] * 9, 50]


def test_the_history_of_a_pod_goes_with_it():
    state = state_of(Fleet((pod("a"),)), clock := Clock())
    clock.now_s = 2
    state.take(Fleet((pod("b"),)))
    assert list(state.history) == [("ml", "b")]


def test_the_last_of_4000_pods_can_be_reached():
    state = state_of(Fleet(tuple(pod(f"worker-{number:04}") for number in range(4000))))
    state.move(10_000)
    screen = drawn(state)
    assert "4,000/4,000" in screen
    assert screen.count("worker-3999") == 2


@in_event_loop
async def test_keys_sort_filter_and_open_a_nodes_pods():
    state = state_of(fleets.mixed(), sort="gpu")
    async with viewing(state) as viewer:
        await viewer.press("s", "s", "r")
        assert names(state) == ["trainer-1", "notebook", "vllm-7d9f8b6c5d-x2x7q", "trainer-0", "embedder", "reranker"]
        await viewer.press("slash", *"starv", "enter")
        assert names(state) == ["trainer-1"]
        await viewer.press("2", "down", "enter")
        assert (state.table, set(names(state))) == (PODS, {"notebook", "embedder"})
        await viewer.press("n")
        await viewer.sees("Check the node.")


@in_event_loop
async def test_only_y_attaches_and_to_the_pod_that_was_named():
    state = state_of(Fleet((pod("a", 90), pod("b", 50))), sort="util")
    async with viewing(state) as viewer:
        await viewer.press("enter")
        await viewer.sees("privileged ephemeral container")
        await viewer.press("enter", "n")
        assert viewer.app.return_value is None
        await viewer.press("enter")
        state.take(Fleet((pod("b", 50),)))
        await viewer.press("y")
    assert viewer.app.return_value.name == "a"


@in_event_loop
async def test_a_failed_read_and_an_impossible_attach_are_said_and_the_rows_stay():
    def refuse(*_):
        raise GpuDebugError("the scrape cannot be read", "Check its name.")

    async with viewing(state_of(Fleet((pod("trainer"),))), read=refuse, attach_command=refuse) as viewer:
        await viewer.sees("! the scrape cannot be read")
        assert "trainer" in viewer.screen
        await viewer.press("enter")
        await viewer.sees("Check its name.")


def test_a_node_whose_gpus_have_different_sources_names_both():
    gpus = (Gpu("a", figures=fleets.figures(50)), Gpu("b", figures=fleets.figures(0, "dcgm", 30.0)))
    state = state_of(Fleet(nodes=(GpuNode("gpu-1", gpus=gpus, figures=total(gpus)),)))
    state.show(NODES)

    assert "dcgm,monitor" in drawn(state, 178)
