"""Records a fit's parallel sections, and replays them on simulated cores.

A task is a list of steps. A step is either a `Section` or the seconds spent on one thread.
"""

import heapq
import math
from collections import deque
from dataclasses import dataclass
from itertools import count, pairwise

from rboost import _core

#: As in `src/parallel/fork_join.rs`.
BATCHES_PER_THREAD = 16


@dataclass
class Section:
    """One call of a parallel map."""

    location: str
    n_threads: int
    is_in_order: bool
    tasks: list


def record(fit):
    """Calls `fit`, and gives it as one task."""
    whole = Section("", 1, True, [[]])
    unfinished = [whole]
    for seconds, kind, location, n_threads in _core.record_sections(fit):
        task = unfinished[-1].tasks[-1]
        task.append(seconds)
        if kind.startswith("fork"):
            task.append(Section(location, n_threads, kind == "fork in order", [[]]))
            unfinished.append(task[-1])
        elif kind == "next":
            unfinished[-1].tasks.append([])
        else:
            unfinished.pop()
    return whole.tasks[0]


@dataclass
class ForkJoinCost:
    """Seconds. Threads are called in as a binary tree, so each doubling costs one hand-over."""

    per_doubling: float
    per_task: float

    @classmethod
    def measure(cls):
        # Another process can take the second core for the whole of one measurement.
        few, many = (min(_core.fork_join_seconds(n) for _ in range(3)) for n in (2, 32))
        return cls(few, max(many - few, 0) / 30)

    def of(self, n_threads, n_tasks):
        if n_threads == 1:
            return 0
        return self.per_doubling * math.ceil(math.log2(n_threads)) + self.per_task * n_tasks


class _Progress:
    """A section that has started, with its tasks cut into shares as the real maps cut them."""

    def __init__(self, section, caller):
        tasks = section.tasks
        n_threads = min(section.n_threads, len(tasks))
        n_shares = 1 if section.is_in_order else n_threads
        bounds = [share * len(tasks) // n_shares for share in range(n_shares + 1)]
        self.shares = [deque(tasks[start:end]) for start, end in pairwise(bounds)]
        self.batch_len = len(tasks) // (BATCHES_PER_THREAD * n_threads) + 1
        self.caller = caller
        self.n_vacancies = n_threads - 1
        self.n_unclaimed = self.n_unfinished = len(tasks)


class _Machine:
    """Each core is a generator, which yields the seconds that it is busy, or None to go idle."""

    def __init__(self, task, n_cores, cost):
        self.cost = cost
        self.cores = [self.run(0, task)]
        self.cores += [self.help_until(core, lambda: False) for core in range(1, n_cores)]
        self.idle = set(range(1, n_cores))
        self.open_sections = []
        self.now = 0.0
        self.order = count()
        self.agenda = [(0.0, next(self.order), 0)]

    def finish(self):
        while self.agenda:
            self.now, _, core = heapq.heappop(self.agenda)
            seconds = next(self.cores[core], None)
            if seconds is None:
                self.idle.add(core)
            else:
                heapq.heappush(self.agenda, (self.now + seconds, next(self.order), core))
        return self.now

    def wake(self, cores):
        for core in cores:
            self.idle.remove(core)
            heapq.heappush(self.agenda, (self.now, next(self.order), core))

    def run(self, core, task):
        for step in task:
            if isinstance(step, Section):
                yield from self.fork_and_join(core, step)
            else:
                yield step

    def fork_and_join(self, core, section):
        progress = _Progress(section, core)
        yield self.cost.of(1 + progress.n_vacancies, len(section.tasks))
        self.open_sections.append(progress)
        self.wake(sorted(self.idle)[: progress.n_vacancies])
        yield from self.work_on(core, progress)
        self.open_sections.remove(progress)
        yield from self.help_until(core, lambda: progress.n_unfinished == 0)

    def help_until(self, core, is_done):
        while not is_done():
            wanted = (each for each in self.open_sections if each.n_vacancies and each.n_unclaimed)
            if progress := next(wanted, None):
                progress.n_vacancies -= 1
                yield from self.work_on(core, progress)
            else:
                yield None

    def work_on(self, core, progress):
        """Takes the tasks of the core's own share, and then those of the following shares."""
        for offset in range(len(progress.shares)):
            share = progress.shares[(core - progress.caller + offset) % len(progress.shares)]
            while share:
                batch = [share.popleft() for _ in range(min(progress.batch_len, len(share)))]
                progress.n_unclaimed -= len(batch)
                for task in batch:
                    yield from self.run(core, task)
                progress.n_unfinished -= len(batch)
            if not progress.n_unclaimed:
                break
        if not progress.n_unfinished:
            self.wake(self.idle & {progress.caller})


def seconds_on(n_cores, task, cost):
    """How long a recorded task would take on this many cores."""
    return _Machine(task, n_cores, cost).finish()
