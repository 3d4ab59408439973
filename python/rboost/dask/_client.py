"""The client's part in a fit: find where the rows are, start a task there, and watch over those."""

import uuid
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import numpy as np
from distributed import Client, Future, KilledWorker, get_client, wait

from rboost._estimator import Estimator, Request
from rboost._features import Columns
from rboost._params import seed
from rboost._tasks import Classifier
from rboost.dask import _link, _parts, _worker
from rboost.dask._worker import Job, Outcome


def fit(kind: type[Estimator], request: Request) -> Outcome:
    client, X = get_client(), request.train.X
    if request.validation and not _parts.is_lazy(request.validation.X):
        raise TypeError("X_val must be a Dask collection, as X is")
    parts = _parts.partitions(request.train)
    held = _parts.partitions(request.validation, "_val") if request.validation else []
    futures = client.compute(parts + held, optimize_graph=False)
    with_labels = [issubclass(kind, Classifier)] * len(parts) + [False] * len(held)
    summaries = client.gather(client.map(_parts.summarise, futures, with_labels))
    _parts.check_queries(summaries[: len(parts)], "qid")
    _parts.check_queries(summaries[len(parts) :], "qid_val")
    for name, some in (("X", summaries[: len(parts)]), ("X_val", summaries[len(parts) :])):
        if some and not any(summary.n_rows for summary in some):
            raise ValueError(f"{name} has no rows")

    holders, shares = client.who_has(futures), defaultdict[str, list[int]](list)
    for at in (at for at, summary in enumerate(summaries) if summary.n_rows):
        if not holders.get(futures[at].key):
            return Outcome(None, "a partition went with it before the fit began")
        shares[
            min(holders[futures[at].key], key=lambda address: len(shares.get(address, ())))
        ].append(at)
    names = [str(label) for label in X.columns] if hasattr(X, "columns") else None
    job = Job(
        name=f"rboost-{uuid.uuid4().hex}",
        addresses=list(shares),
        kind=kind,
        params=request.params | {"random_state": seed(request.params["random_state"])},
        earlier=request.earlier,
        labels=_parts.all_labels(summaries),
        has_validation=bool(held),
        pause=request.reporter.pause if request.reporter.callback else None,
        blank=Columns(names, np.full((1, X.shape[1]), np.nan)),
    )
    client.run(_link.prepare, job.name, len(shares), workers=job.addresses)
    tasks = {}
    try:
        for address, share in shares.items():
            orders = [at for at in share if at < len(parts)]
            rows = [futures[at] for at in orders], [futures[at] for at in share[len(orders) :]]
            tasks[address] = client.submit(
                _worker.train, job, orders, *rows, workers=[address], pure=False
            )
        return _watch(client, job, tasks, request.reporter.callback)
    finally:
        client.cancel(list(tasks.values()))


def _watch(
    client: Client, job: Job, tasks: dict[str, Future], report: Callable[..., bool] | None
) -> Outcome:
    reports, answers = _worker.queues(job.name) if report else (None, None)
    outcomes: dict[str, Outcome] = {}
    try:
        while waiting := {
            address: task for address, task in tasks.items() if address not in outcomes
        }:
            if not report:
                with suppress(TimeoutError, CancelledError):
                    wait(list(waiting.values()), timeout=0.2, return_when="FIRST_COMPLETED")
            elif answers and (progress := _worker.take(reports)):
                answers.put(report(*progress))
                continue
            members = client.nthreads()
            for address, task in waiting.items():
                if address not in members:
                    outcomes[address] = Outcome(None, f"{address} left the cluster")
                elif task.done():
                    outcomes[address] = _outcome(client, task)
    finally:
        for queue in filter(None, (reports, answers)):
            queue.close()
    if (first := outcomes[job.addresses[0]]).failure is None:
        return first
    models = (outcome.model for outcome in outcomes.values() if outcome.model)
    causes = sorted({outcome.failure for outcome in outcomes.values() if outcome.failure})
    return Outcome(max(models, key=lambda model: model.n_rounds, default=None), "; ".join(causes))


def _outcome(client: Client, task: Future) -> Outcome:
    async def fetch() -> Any:
        return await task

    try:
        # Without a limit, Dask would wait for ever for a result whose worker has just died.
        outcome: Outcome = client.sync(fetch, callback_timeout=60)
    except (KilledWorker, CancelledError, TimeoutError) as error:
        return Outcome(None, str(error) or "its result did not arrive")
    return outcome
