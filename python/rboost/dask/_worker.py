"""One worker's part in a fit: the ordinary fit, on its own rows, with a link to the others."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from distributed import Queue, get_worker, secede

from rboost._core import WorkerLost
from rboost._estimator import Estimator, Request, Rows
from rboost._features import Columns
from rboost._model import Model
from rboost._progress import Reporter
from rboost._typing import Array
from rboost.dask._link import Link
from rboost.dask._parts import joined


class Job(SimpleNamespace):
    """What all workers are told. Dask would search a dataclass or a tuple for keys and tasks."""

    name: str
    addresses: list[str]
    kind: type[Estimator]
    params: dict[str, Any]
    earlier: Model | None
    labels: tuple[Array, Array] | None
    has_validation: bool
    #: The pause between reports to the client, or None if it wants none.
    pause: float | None
    #: A row of missing values in the columns of X.
    blank: Columns


@dataclass
class Outcome:
    model: Model | None
    #: Why the fit failed, if a worker was lost.
    failure: str | None = None


def train(job: Job, orders: list[int], parts: list[Rows], held_parts: list[Rows]) -> Outcome:
    # Holding one of the worker's threads, two fits could each wait for a worker that the other has.
    secede()
    worker = get_worker()
    lengths = [(order, part.X.shape[0]) for order, part in zip(orders, parts, strict=True)]
    link = Link(
        worker,
        job.name,
        job.addresses,
        lengths or [(2**63 + job.addresses.index(worker.address), 1)],
    )
    try:
        nothing = _weightless_row((parts or held_parts)[0], job.blank)
        rows, held = (joined(some) if some else nothing for some in (parts, held_parts))
        params = job.params | {"n_jobs": job.params["n_jobs"] or worker.state.nthreads}
        reporter = Reporter() if job.pause is None else Reporter(_reporter(job, link), job.pause)
        request = Request(
            params,
            rows,
            held if job.has_validation else None,
            job.earlier,
            reporter,
            link,
            job.labels,
        )
        estimator = job.kind(**{name: params[name] for name in ["class_weight"] if name in params})
        model = estimator._train(request)
        return Outcome(model if link.place[0] == 0 else None)
    except WorkerLost as error:
        cause, finished = error.args
        return Outcome(finished, cause)
    finally:
        link.close()


def _weightless_row(like: Rows, blank: Columns) -> Rows:
    """Stands for no rows, since a table needs one."""
    fields: list[Any] = list(like[1:])
    first = (None if field is None else getattr(field, "iloc", field)[:1] for field in fields)
    return Rows(blank, *first)._replace(sample_weight=np.zeros(1))


def queues(name: str) -> tuple[Queue, Queue]:
    """For reports to the client, and for its answers."""
    return Queue(f"{name}-reports"), Queue(f"{name}-answers")


def take(queue: Queue) -> Any:
    """The next item, or None if none comes soon."""
    # The scheduler would log a `get` that times out as an error.
    for pause in (0.001, 0.002, 0.004, 0.008, 0.016, 0.032):
        if queue.qsize():
            return queue.get()
        time.sleep(pause)
    return None


def _reporter(job: Job, link: Link) -> Callable[..., bool]:
    if link.place[0]:
        return lambda *_: False
    reports, answers = queues(job.name)

    def report(*progress: Any) -> bool:
        reports.put(list(progress))
        while (answer := take(answers)) is None:
            link.check()
        return bool(answer)

    return report
