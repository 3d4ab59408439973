"""Messages between the workers of one fit, over Dask's own connections."""

import asyncio
import queue
import time
from collections import defaultdict
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import numpy as np
from distributed.protocol import to_serialize

from rboost._typing import Array

#: The name under which workers take connections for fits, and keep those fits' inboxes.
_OPERATION = "rboost_messages"
#: While it waits, a worker asks this often whether its peers are still in the cluster.
_PATIENCE = 1.0
#: From this many bytes on, a frame of its own is quicker than copies into the envelope.
_SHORT = 1 << 14


class _Inboxes(dict[str, list["queue.SimpleQueue[Array | None]"]]):
    """For each fit, a queue from each peer. None ends a queue."""

    async def fill(self, comm: Any, fit: str, sender: int) -> None:
        if fit in self:
            inbox = self[fit][sender]
            with suppress(OSError):
                while True:
                    inbox.put(np.frombuffer((await comm.read())["message"], np.uint8))
            inbox.put(None)
        comm.abort()


def prepare(fit: str, size: int, dask_worker: Any) -> None:
    """Make a worker ready for messages, which may come before its own task starts."""
    inboxes = dask_worker.extensions.setdefault(_OPERATION, _Inboxes())
    inboxes[fit] = [queue.SimpleQueue() for _ in range(size)]
    dask_worker.handlers[_OPERATION] = inboxes.fill


class Link:
    """One worker's end. Rust calls it from the fit's thread; Dask's event loop does the moving."""

    def __init__(
        self, worker: Any, fit: str, addresses: list[str], parts: list[tuple[int, int]]
    ) -> None:
        self.place, self.parts = (addresses.index(worker.address), len(addresses)), parts
        self._worker, self._fit, self._addresses = worker, fit, addresses
        self._task = worker.state.tasks[worker.get_current_task()]
        self._inboxes: list[queue.SimpleQueue[Array | None]] = worker.extensions[_OPERATION][fit]
        self._loop: asyncio.AbstractEventLoop = worker.loop.asyncio_loop
        self._outboxes: dict[int, asyncio.Queue[Array | None]] = defaultdict(asyncio.Queue)
        self._pumps: list[Any] = []

    def send(self, peer: int, message: Array) -> None:
        if peer not in self._outboxes:
            pump = self._pump(peer, self._outboxes[peer])
            self._pumps.append(asyncio.run_coroutine_threadsafe(pump, self._loop))
        self._loop.call_soon_threadsafe(self._outboxes[peer].put_nowait, message)

    def receive(self, peer: int) -> Array:
        asked = time.monotonic()
        while True:
            try:
                message = self._inboxes[peer].get(timeout=0.1)
            except queue.Empty:
                self.check()
                if time.monotonic() - asked > _PATIENCE:
                    self._check_peers()
                    asked = time.monotonic()
            else:
                if message is None:
                    raise ConnectionError(f"the connection to {self._addresses[peer]} closed")
                return message

    def check(self) -> None:
        if self._task.state == "cancelled" or self._worker.status.name.startswith("clos"):
            raise CancelledError

    def close(self) -> None:
        for outbox in self._outboxes.values():
            self._loop.call_soon_threadsafe(outbox.put_nowait, None)
        del self._worker.extensions[_OPERATION][self._fit]

    def _check_peers(self) -> None:
        asking = asyncio.run_coroutine_threadsafe(self._worker.scheduler.ncores(), self._loop)
        if gone := set(self._addresses) - asking.result().keys():
            raise ConnectionError(f"{', '.join(sorted(gone))} left the cluster")

    async def _pump(self, peer: int, outbox: "asyncio.Queue[Array | None]") -> None:
        pool, address = self._worker.rpc, self._addresses[peer]
        try:
            comm = await pool.connect(address)
            await comm.write(
                {"op": _OPERATION, "fit": self._fit, "sender": self.place[0], "reply": False}
            )
            while (message := await outbox.get()) is not None:
                is_short = len(message) < _SHORT
                await comm.write(
                    {"message": message.tobytes() if is_short else to_serialize(message.data)}
                )
            await comm.close()
            pool.reuse(address, comm)
        except OSError:
            self._inboxes[peer].put(None)
