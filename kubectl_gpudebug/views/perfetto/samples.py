"""A sample of Python stacks, as the names and details of instants. How long a stack lasted is not known."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.aggregate.stacks.looks import bounded
from kubectl_gpudebug.analysis.aggregate.stacks.places import Sources
from kubectl_gpudebug.analysis.catalog.user_code import own_frame
from kubectl_gpudebug.analysis.model.stacks import place_of
from kubectl_gpudebug.records.stacks import MAX_THREADS, StackSamples, ThreadStack
from kubectl_gpudebug.views.perfetto.packets import Details


def python_samples(sample: StackSamples, sources: Sources) -> Iterator[tuple[ThreadStack, str, Details]]:
    for thread in (each for each in bounded(sample.threads[:MAX_THREADS]) if each.frames):
        own = own_frame(thread.frames)
        details = {
            "source": sources.get((own.file, own.line)),
            "state": thread.state,
            "gil": "held" * thread.holds_gil,
            **{f"frame {depth:02}": place_of(frame) for depth, frame in enumerate(thread.frames)},
        }
        collecting = "garbage collection at " * bool(sample.collecting and thread.holds_gil)
        yield thread, collecting + place_of(own), {key: text for key, text in details.items() if text}
