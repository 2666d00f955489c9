"""Where in a function its probe goes.

Under a probe, x86-64 kernels emulate a push, a jump or a nop, and single-step anything else, which in a virtual
machine costs about ten times more. A probe may sit a few instructions in, provided that those before it leave the
arguments and the stack pointer as they were: it then reads the same values, and a return probe works too.
"""

import re

PROLOGUE_BYTES = 48

_EMULATED = re.compile(
    rb"""
      \x41?[\x50-\x57]              # push
    | [\x70-\x7f\xeb\xe9]           # a short conditional jump, or a jump
    | \x0f[\x80-\x8f]               # a long conditional jump
    | \x90                          # nop
    """,
    re.VERBOSE,
)
_HARMLESS = re.compile(
    rb"""
      \xf3\x0f\x1e\xfa                          # endbr64
    | \x48?\x81\x3d.{8} | \x48?[\x80\x83]\x3d.{5}   # cmp $imm, disp(%rip)
    | [\x40-\x4f]?[\x85\x39][\xc0-\xff]         # test or cmp of two registers
    | [\x40-\x4f]?\x83[\xf8-\xff].              # cmp $imm, register
    | \x48?\x8b\x05.{4}                         # mov disp(%rip), %rax
    | \xb8.{4} | \x31\xc0                       # mov $imm, %eax; xor %eax, %eax
    """,
    re.VERBOSE | re.DOTALL,
)


def emulated_site(prologue: bytes) -> int | None:
    """How far into an x86-64 function its first emulated instruction is; None if no safe one is recognised."""
    at = 0
    while not _EMULATED.match(prologue, at):
        harmless = _HARMLESS.match(prologue, at)
        if not harmless:
            return None
        at = harmless.end()
    return at
