"""`launcher.py SCRIPT [ARGUMENT]...` runs the script as it is, and answers each line of stdin from the simulator."""

import ctypes
import io
import json
import runpy
import sys
import threading


def answer():
    for _ in io.FileIO(0, closefd=False):  # unbuffered: a daemon thread that holds a buffer's lock aborts the exit
        report = ctypes.CDLL("libcuda.so.1").gpusimKernels
        report.restype = ctypes.c_char_p
        print(json.dumps({"symbols": [symbol for symbol, count in json.loads(report()).items() if count]}), flush=True)


threading.Thread(target=answer, daemon=True).start()
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
