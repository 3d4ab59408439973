"""The client's side of a fit: it starts a task on each worker that holds rows, and waits."""

import threading
import uuid
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
from distributed import Client, Future, KilledWorker, get_client

from rboost._custom_loss import takes_rows
from rboost._estimator import Estimator, Request
from rboost._features import Columns
from rboost._params import seed
from rboost._progress import Reporter
from rboost._splits import chooses_rows
from rboost._targets import has_several_columns
from rboost._tasks import Classifier
from rboost.dask import _link, _parts, _worker
from rboost.dask._parts import Summary
from rboost.dask._worker import Job, Outcome

#: The seconds between checks that all workers are still in the cluster.
_POLL_SECONDS = 0.2
#: Without a limit, Dask would wait for ever for a result whose worker has just died.
_RESULT_TIMEOUT_SECONDS = 60
#: The functions of a `Reporter` that workers can have the client call.
_LISTENERS = ("callback", "trial_callback")


def fit(estimator_class: type[Estimator], request: Request) -> Outcome:
    if chooses_rows(request.params["cv"]):
        raise ValueError(
            'for a Dask collection, cv must be "auto" or a number of folds, since a splitter needs '
            "all rows in one place; pass groups to keep rows together, or X_val to choose them"
        )
    if takes_rows(request.params.get("loss")):
        raise ValueError("a loss that takes rows needs X in one place, and not on a cluster")
    client = get_client()
    if request.validation and not _parts.is_lazy(request.validation.X):
        raise TypeError("X_val must be a Dask collection, as X is")
    train = _parts.partitions(request.train)
    validation = _parts.partitions(request.validation, "_val") if request.validation else []

    # Partitions are numbered by their position in this list, where the training ones come first.
    futures = client.compute(train + validation, optimize_graph=False)
    n_train = len(train)
    has_classes = issubclass(estimator_class, Classifier) and not has_several_columns(
        request.train.y
    )
    with_labels = [has_classes] * n_train + [False] * len(validation)
    summaries = client.gather(client.map(_parts.summarise, futures, with_labels))
    _check_summaries(summaries[:n_train], "")
    _check_summaries(summaries[n_train:], "_val")

    assigned = _assign_partitions(client, futures, summaries)
    if assigned is None:
        return Outcome(None, "a partition went with it before the fit began")
    job = _job(estimator_class, request, list(assigned), summaries)
    client.run(_link.prepare, job.name, len(assigned), workers=job.addresses)
    tasks = {}
    try:
        for address, numbers in assigned.items():
            train_numbers = [number for number in numbers if number < n_train]
            tasks[address] = client.submit(
                _worker.train,
                job,
                train_numbers,
                [futures[number] for number in train_numbers],
                [futures[number] for number in numbers if number >= n_train],
                workers=[address],
                pure=False,
            )
        return _overall_outcome(job, _wait_for(client, job, tasks, request.reporter))
    finally:
        client.cancel(list(tasks.values()))


def _check_summaries(summaries: list[Summary], suffix: str) -> None:
    _parts.check_queries(summaries, f"qid{suffix}")
    if summaries and not any(summary.n_rows for summary in summaries):
        raise ValueError(f"X{suffix} has no rows")


def _assign_partitions(
    client: Client, futures: list[Future], summaries: list[Summary]
) -> dict[str, list[int]] | None:
    """The partitions that each worker trains on, by its address, or None if one is lost.

    No rows move. A partition that several workers hold goes to the one with the fewest so far.
    """
    holders = client.who_has(futures)
    assigned: dict[str, list[int]] = {}
    for number, (future, summary) in enumerate(zip(futures, summaries, strict=True)):
        if summary.n_rows == 0:
            continue
        if not holders.get(future.key):
            return None
        address = min(holders[future.key], key=lambda holder: len(assigned.get(holder, ())))
        assigned.setdefault(address, []).append(number)
    return assigned


def _job(
    estimator_class: type[Estimator],
    request: Request,
    addresses: list[str],
    summaries: list[Summary],
) -> Job:
    X = request.train.X
    names = [str(label) for label in X.columns] if hasattr(X, "columns") else None
    return Job(
        name=f"rboost-{uuid.uuid4().hex}",
        addresses=addresses,
        estimator_class=estimator_class,
        # The seed is drawn here, because all workers must have the same one.
        params=request.params | {"random_state": seed(request.params["random_state"])},
        earlier=request.earlier,
        labels=_parts.all_labels(summaries),
        has_validation=request.validation is not None,
        has_groups=request.train.groups is not None,
        listeners=[name for name in _LISTENERS if getattr(request.reporter, name)],
        pause=request.reporter.pause,
        missing_row=Columns(names, np.full((1, X.shape[1]), np.nan)),
    )


def _wait_for(
    client: Client, job: Job, tasks: dict[str, Future], reporter: Reporter
) -> dict[str, Outcome]:
    """Each worker's outcome. Meanwhile, progress reports are answered by the reporter."""
    reports, answers = _worker.queues(job.name) if job.listeners else (None, None)
    any_done = threading.Event()
    # `distributed.wait` would leave a coroutine behind each time that it timed out.
    for task in tasks.values():
        task.add_done_callback(lambda _: any_done.set())
    running = dict(tasks)
    outcomes = {}
    try:
        while running:
            if answers is None:
                any_done.wait(_POLL_SECONDS)
                any_done.clear()
            elif report := _worker.poll(reports):
                listener, *progress = report
                answers.put(bool(getattr(reporter, listener)(*progress)))
                continue
            members = client.nthreads()
            for address, task in running.items():
                if address not in members:
                    outcomes[address] = Outcome(None, f"{address} left the cluster")
                elif task.done():
                    outcomes[address] = _outcome(client, task)
            running = {address: running[address] for address in running if address not in outcomes}
    finally:
        for queue in filter(None, (reports, answers)):
            queue.close()
    return outcomes


def _overall_outcome(job: Job, outcomes: dict[str, Outcome]) -> Outcome:
    """The first worker's model or, after a failure, the longest that any worker has."""
    first = outcomes[job.addresses[0]]
    if first.failure is None:
        return first
    models = [outcome.model for outcome in outcomes.values() if outcome.model]
    causes = sorted({outcome.failure for outcome in outcomes.values() if outcome.failure})
    longest = max(models, key=lambda model: model.n_rounds, default=None)
    return Outcome(longest, "; ".join(causes))


def _outcome(client: Client, task: Future) -> Outcome:
    async def fetch() -> Any:
        return await task

    try:
        outcome: Outcome = client.sync(fetch, callback_timeout=_RESULT_TIMEOUT_SECONDS)
    except (KilledWorker, CancelledError, TimeoutError) as error:
        return Outcome(None, str(error) or "its result did not arrive")
    return outcome
