"""Stacks, counted by the user's line that they are in."""

from collections import Counter
from collections.abc import Iterable, Mapping

from kubectl_gpudebug.analysis.catalog.user_code import library_call, own_frame
from kubectl_gpudebug.analysis.model.stacks import Site, Stack, is_python
from kubectl_gpudebug.records.stacks import Frame

Sources = Mapping[tuple[str, int], str]
"""The text of lines, by file and number."""

_MAX_PLACES, _SITES_SHOWN = 64, 5
_MAX_STACKS, _USUAL_SHARE = 1000, 0.6


class Places:
    def __init__(self, stacks: Iterable[Stack] = ()) -> None:
        self._counts: Counter[Frame] = Counter()
        self._stacks: dict[Frame, Counter[Stack]] = {}
        self._total = 0
        for stack in stacks:
            self.add(stack)

    def add(self, stack: Stack) -> None:
        if not stack:
            return
        frame = own_frame(stack)
        if frame not in self._counts and len(self._counts) >= _MAX_PLACES:
            rarest = min(self._counts, key=self._counts.__getitem__)
            del self._counts[rarest], self._stacks[rarest]
        self._counts[frame] += 1
        self._total += 1
        stacks = self._stacks.setdefault(frame, Counter())
        if self._total <= _MAX_STACKS or stack in stacks or not stacks:
            stacks[stack] += 1

    def sites(self, sources: Sources) -> tuple[Site, ...]:
        return tuple(self._site(frame, count, sources) for frame, count in self._counts.most_common(_SITES_SHOWN))

    def _site(self, frame: Frame, count: int, sources: Sources) -> Site:
        stack, within = _usual_call(frame, self._stacks[frame])
        source = sources.get((frame.file, frame.line))
        share_pct = 100 * count / self._total
        return Site(frame=frame, stack=stack, share_pct=share_pct, samples=count, within=within, source=source)


def _usual_call(frame: Frame, stacks: Counter[Stack]) -> tuple[Stack, Frame | None]:
    """A call inside `frame` that most of the stacks share, and a stack with it."""
    counts: Counter[tuple[str, str]] = Counter()
    for stack, count in stacks.items():
        counts.update(dict.fromkeys(map(_function, stack[: stack.index(frame)]), count))
    shared = {each for each, count in counts.items() if count >= _USUAL_SHARE * stacks.total()}
    usual = max(stacks, key=lambda stack: (len(shared.intersection(map(_function, stack))), stacks[stack]))
    calls = [each for each in usual if _function(each) in shared and each.file != frame.file]
    if all(each.file.startswith(("/", "<frozen")) for each in calls):
        call = library_call(usual)
        return usual, call if call in calls else None
    # A profile's paths are relative. Its innermost call says most, Python's for choice.
    return usual, min(calls, key=lambda each: not is_python(each))


def _function(frame: Frame) -> tuple[str, str]:
    return frame.file, frame.function
