"""Times a call in the same way as accel's side does, and prints the line that it reads."""

import statistics
import time
from collections.abc import Callable
from typing import Any

# The frameworks share no array type.
Array = Any
Function = Callable[..., Any]
Shape = tuple[int, ...]


def milliseconds(call: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """The median over five batches of back-to-back calls, each closed by `wait`."""

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls - 1):
            call()
        wait(call())
        return (time.perf_counter() - start) / calls

    seconds(1)
    calls = max(1, min(200, int(0.03 / seconds(1))))
    return 1e3 * statistics.median(seconds(calls) for _ in range(5))


def report(
    peer: str,
    name: str,
    function: Function,
    inputs: Callable[[], list[Array]],
    wait: Callable[[Any], Any],
    reset: Callable[[], Any],
) -> None:
    """Prints `peer name milliseconds`, or `peer name failed: why`."""
    try:
        reset()
        arguments = inputs()
        outcome = f"{milliseconds(lambda: function(*arguments), wait):.4f}"
    except Exception as error:
        outcome = "failed: " + " ".join(f"{type(error).__name__}: {error}".split())[:300]
    print(peer, name, outcome, flush=True)
