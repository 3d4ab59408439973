"""A worker's side of a fit: the ordinary fit on its own rows, with a link to the others."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
from rboost.dask._parts import concatenate

#: A worker with only validation rows gets one weightless training row. Its partition's number
#: starts here, after those of all real ones.
_PLACEHOLDER_PARTITION = 2**63
#: The seconds to wait between looks at an empty queue.
_BACKOFF_SECONDS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032)


class Job(SimpleNamespace):
    """What all workers are told.

    It is no dataclass or tuple, because Dask would search those for keys and tasks.
    """

    name: str
    addresses: list[str]
    estimator_class: type[Estimator]
    params: dict[str, Any]
    earlier: Model | None
    labels: tuple[Array, Array] | None
    has_validation: bool
    has_groups: bool
    #: The names of the functions that the client's `Reporter` has, and that reporter's pause.
    listeners: list[str]
    pause: float
    #: A row of missing values in the columns of X.
    missing_row: Columns


@dataclass
class Outcome:
    model: Model | None
    #: Why the fit failed, if a worker was lost.
    failure: str | None = None


def train(
    job: Job, numbers: list[int], train_parts: list[Rows], validation_parts: list[Rows]
) -> Outcome:
    """Fit on this worker's partitions. `numbers` places the training ones among all."""
    # If each fit held one of its workers' threads, two fits could wait for each other for ever.
    secede()
    worker = get_worker()
    rank = job.addresses.index(worker.address)
    lengths = [(number, part.X.shape[0]) for number, part in zip(numbers, train_parts, strict=True)]
    link = Link(worker, job.name, job.addresses, lengths or [(_PLACEHOLDER_PARTITION + rank, 1)])
    try:
        placeholder = _weightless_row((train_parts or validation_parts)[0], job.missing_row)
        validation = concatenate(validation_parts) if validation_parts else placeholder
        if job.has_groups:
            # All workers must take the same steps, so the placeholder needs a group as well.
            placeholder = placeholder._replace(groups=np.zeros(1, np.int64))
        params = job.params | {"n_jobs": _n_threads(job.params["n_jobs"], worker.state.nthreads)}
        request = Request(
            params=params,
            train=concatenate(train_parts) if train_parts else placeholder,
            validation=validation if job.has_validation else None,
            earlier=job.earlier,
            reporter=_reporter(job, link, rank),
            cluster=link,
            labels=job.labels,
        )
        # `_train` takes every parameter from the request, except for the class weights.
        own_params = {"class_weight": params["class_weight"]} if "class_weight" in params else {}
        model = job.estimator_class(**own_params)._train(request)
        # All workers have the same model, so only one sends it.
        return Outcome(model if rank == 0 else None)
    except WorkerLost as error:
        cause, finished = error.args
        return Outcome(finished, cause)
    finally:
        link.close()


def _n_threads(n_jobs: Any, n_available: int) -> Any:
    """On a worker, None and negative numbers count from its Dask threads, not from the cores."""
    if n_jobs is None:
        return n_available
    if isinstance(n_jobs, int | np.integer) and n_jobs < 0:
        return max(n_available + 1 + int(n_jobs), 1)
    # Rust refuses what is not a number of threads.
    return n_jobs


def _weightless_row(like: Rows, missing_row: Columns) -> Rows:
    """Stands for no rows, since a table needs at least one."""

    def first(values: Any) -> Any:
        return None if values is None else getattr(values, "iloc", values)[:1]

    return Rows(missing_row, first(like.y), np.zeros(1), first(like.offset), first(like.qid))


def queues(name: str) -> tuple[Queue, Queue]:
    """The queue for progress reports to the client, and the one for its answers."""
    return Queue(f"{name}-reports"), Queue(f"{name}-answers")


def poll(queue: Queue) -> Any:
    """The next item, or None if none comes soon."""
    # The scheduler would log a `get` that times out as an error.
    for pause in _BACKOFF_SECONDS:
        if queue.qsize():
            return queue.get()
        time.sleep(pause)
    return None


def _reporter(job: Job, link: Link, rank: int) -> Reporter:
    """The first worker asks the client whether to stop, and Rust tells the others the answer."""
    if not job.listeners:
        return Reporter()
    if rank != 0:
        return _calling(lambda *_: False, job)
    reports, answers = queues(job.name)

    def report(listener: str, *progress: Any) -> bool:
        reports.put([listener, *progress])
        while (answer := poll(answers)) is None:
            link.check_cancelled()
        return bool(answer)

    return _calling(report, job)


def _calling(report: Callable[..., bool], job: Job) -> Reporter:
    """A reporter like the client's, whose functions pass their name and arguments to `report`."""
    functions: dict[str, Any] = {name: partial(report, name) for name in job.listeners}
    return Reporter(pause=job.pause, **functions)
