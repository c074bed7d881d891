"""How the work of a pass grows with its graph. It is counted, since times vary."""

import sys
import tracemalloc

import irimport


def work_of(model, passes):
    """The lines of Python that `passes` run on a converted model, and their peak of memory."""
    lines, tracer = 0, sys.gettrace()

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    tracemalloc.start()
    sys.settrace(count)
    try:
        irimport.convert(model, passes=passes)
    finally:
        sys.settrace(tracer)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return lines, peak


def assert_linear(source_of, passes, size):
    """On `source_of(4 * size)`, `passes` take about four times the work and memory of `size`."""
    small, large = (irimport.convert(source_of(count)) for count in (size, 4 * size))
    irimport.convert(small, passes=passes)  # What is imported on first use is not counted.
    for before, after in zip(work_of(small, passes), work_of(large, passes), strict=True):
        assert after < 5 * before
