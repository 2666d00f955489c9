"""Python stacks, read without pausing the target."""

from kubectl_gpudebug.records.base import Part, Record


class Frame(Part, frozen=True):
    file: str
    line: int
    function: str


class StackSamples(Record, frozen=True):
    process: int
