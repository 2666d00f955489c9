import ctypes
import signal

import numpy as np

FILTERS = np.abs(np.random.default_rng(0).normal(size=257)).astype(np.float32)


def init():
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)


def emphasise(wave):
    out, previous = [], 0.0
    for sample in wave.tolist():
        previous = sample - 0.97 * previous
        out.append(previous)
    return np.array(out, dtype=np.float32)


def example(clip):
    wave = np.fromfile(f"clips/{clip % 32}.pcm", dtype=np.int16) / 32768
    wave = emphasise(wave)
    frames = wave[: len(wave) // 512 * 512].reshape(-1, 512)
    return np.log1p(np.abs(np.fft.rfft(frames)) * FILTERS).mean(0).astype(np.float32), clip % 35
