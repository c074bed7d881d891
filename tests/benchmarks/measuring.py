"""Timing rivals side by side, and watching a process's private memory."""

import gc
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path


def side_by_side(rivals, rounds, *, burst=1, collect=True):
    """The median seconds of each function. They take turns, so that drift hits all alike.

    With a `burst` above 1, each turn has an untimed call first, which wakes the rival's threads.
    With `collect`, no turn pays for the garbage of the one before.
    """
    times = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, function in rivals.items():
            if collect:
                gc.collect()
            if burst > 1:
                time.sleep(0.2)  # The threads of the last rival spin for a while.
                function()
            for _ in range(burst):
                start = time.perf_counter()
                result = function()
                times[name].append(time.perf_counter() - start)
                del result
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def peak_private_megabytes(*arguments):
    """The most RssAnon that the command `irimport` has, sampled every 2 ms. Linux only."""
    command = [sys.executable, "-m", "irimport", *map(str, arguments)]
    process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = max(peak, int(found[1]))
        time.sleep(0.002)
    assert process.returncode == 0
    return peak * 1024 / 1e6


def report(work, times):
    """One line: our time, and each rival's with ours as a multiple of it."""
    ours = times["irimport"]
    others = [f"{n} {_text(t)} ({ours / t:.3g})" for n, t in times.items() if n != "irimport"]
    print(f"{work}: irimport {_text(ours)}; {', '.join(others)}", flush=True)


def _text(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
