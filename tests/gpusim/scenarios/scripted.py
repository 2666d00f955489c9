"""Makes exactly the calls that it is told to, one command a line, and answers each with a line of JSON."""

import argparse
import os
import sys

from sim.script import Script

RELAYED = "@"  # marks a command whose sender waits at the reply FIFO


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("scripted", description=__doc__)
    parser.add_argument("--load", action="append", metavar="driver|runtime|nccl|none[=PATH]", help="default: driver")
    parser.add_argument("--fifo", metavar="PATH", help="take commands from this FIFO, created here, instead of stdin")
    parser.add_argument("--connect", metavar="PATH", help="only relay stdin to the workload that has this FIFO")
    options = parser.parse_args(arguments)
    if options.connect:
        relay(options.connect)
        return

    script = Script()
    for library in options.load or ["driver"]:
        if library != "none":
            script.do_load(*library.split("=", 1))
    script.do_reset()
    if options.fifo:
        serve_fifo(script, options.fifo)
    else:
        print("ready", flush=True)
        script.serve(sys.stdin, sys.stdout)


def serve_fifo(script: Script, path: str) -> None:
    for fifo in (path, f"{path}.reply"):
        if not os.path.exists(fifo):
            os.mkfifo(fifo)
    # Held open for writing too, so that a sender who leaves is not the end of input.
    with open(os.open(path, os.O_RDWR)) as commands, open(os.open(f"{path}.reply", os.O_RDWR), "w") as replies:
        print("ready", flush=True)
        while not script.ended:
            line = commands.readline()
            script.serve([line.removeprefix(RELAYED)], replies if line.startswith(RELAYED) else sys.stdout)


def relay(path: str) -> None:
    with open(os.open(path, os.O_WRONLY), "w") as commands, open(f"{path}.reply") as replies:
        print("ready", flush=True)
        for line in filter(str.strip, sys.stdin):
            print(RELAYED + line.strip(), file=commands, flush=True)
            print(replies.readline(), end="", flush=True)
