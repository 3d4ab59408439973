"""Interleaved timing, and tables of the results."""

import statistics
import time

REPEATS = 3
#: Quick calls are repeated until each contender has run for about this many seconds.
LEAST_TIME = 0.3


def once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _mean_of(call, count):
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def race(calls, repeats=REPEATS):
    """The median seconds of each call, taking turns for `repeats` laps."""
    laps = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            first = once(call)
            count = int(LEAST_TIME / repeats / first)
            laps[name].append(_mean_of(call, count) if count else first)
    return {name: statistics.median(times) for name, times in laps.items()}


def against_fastest(calls):
    """Races rboost with the peer that is fastest in a first try."""
    rivals = calls.keys() - {"rboost"}
    tries = (
        {name: once(calls[name]) for name in rivals}
        if len(rivals) > 1
        else dict.fromkeys(rivals, 0)
    )
    # A quick call's first try is mostly start-up.
    tries = {
        name: min(time, once(calls[name])) if 0 < time < 0.3 else time
        for name, time in tries.items()
    }
    return race({name: calls[name] for name in ("rboost", min(tries, key=tries.get))})


def seconds(value):
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if value >= size or unit == "us":
            return (
                f"{value / size:,.0f} {unit}"
                if value >= 100 * size
                else f"{value / size:.3g} {unit}"
            )


class Table:
    """Prints Markdown row by row, since a race takes minutes."""

    def __init__(self, title, *columns):
        print(f"\n### {title}\n")
        self.row(*columns)
        self.row(*["---"] * len(columns))
        self.ratios = []

    def row(self, *cells):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    def versus(self, name, times, *more):
        """A row of rboost's time, the fastest peer's, and their ratio."""
        rival = min(times.keys() - {"rboost"}, key=times.get)
        ratio = times[rival] / times["rboost"]
        self.ratios.append(ratio)
        speedup = f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2f}x"
        self.row(
            name,
            seconds(times["rboost"]),
            f"{rival} {seconds(times[rival])}".strip(),
            speedup,
            *more,
        )

    def summary(self):
        if self.ratios:
            mean = statistics.geometric_mean(self.ratios)
            print(f"\nGeometric mean {mean:.2f}x, lowest {min(self.ratios):.2f}x.")
