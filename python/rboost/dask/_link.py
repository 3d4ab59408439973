"""The transport of the all-reduce: messages between workers, over Dask's own connections."""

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
#: While it waits for a message, a worker checks this often whether its task is cancelled,
_CANCEL_CHECK_SECONDS = 0.1
#: and this often whether its peers are still in the cluster.
_PEER_CHECK_SECONDS = 1.0
#: A message of at least this many bytes is sent as a frame of its own, which saves copying it.
_MIN_FRAME_BYTES = 1 << 14


class _Inboxes(dict[str, list["queue.SimpleQueue[Array | None]"]]):
    """For each fit, a queue from each peer. None ends a queue."""

    async def fill(self, comm: Any, fit: str, sender: int) -> None:
        """Dask's handler for a peer's connection. It queues messages until that closes."""
        if fit in self:
            inbox = self[fit][sender]
            with suppress(OSError):
                while True:
                    inbox.put(np.frombuffer((await comm.read())["message"], np.uint8))
            inbox.put(None)
        comm.abort()


def prepare(fit: str, n_workers: int, dask_worker: Any) -> None:
    """Make a worker ready for messages, which may come before its own task starts."""
    inboxes = dask_worker.extensions.setdefault(_OPERATION, _Inboxes())
    inboxes[fit] = [queue.SimpleQueue() for _ in range(n_workers)]
    dask_worker.handlers[_OPERATION] = inboxes.fill


class Link:
    """One worker's connections to its peers.

    Rust calls it on the fit's thread, and Dask's event loop sends and receives the messages.
    """

    def __init__(
        self, worker: Any, fit: str, addresses: list[str], parts: list[tuple[int, int]]
    ) -> None:
        #: This worker's rank, and the number of workers.
        self.place = (addresses.index(worker.address), len(addresses))
        #: The number and the length of each of this worker's training partitions.
        self.parts = parts
        self._worker = worker
        self._fit = fit
        self._addresses = addresses
        self._task = worker.state.tasks[worker.get_current_task()]
        self._inboxes: list[queue.SimpleQueue[Array | None]] = worker.extensions[_OPERATION][fit]
        self._loop: asyncio.AbstractEventLoop = worker.loop.asyncio_loop
        self._outboxes: dict[int, asyncio.Queue[Array | None]] = defaultdict(asyncio.Queue)
        # The event loop holds its tasks only weakly, so these references keep them alive.
        self._senders: list[Any] = []

    def send(self, peer: int, message: Array) -> None:
        if peer not in self._outboxes:
            sender = self._send_all(peer, self._outboxes[peer])
            self._senders.append(asyncio.run_coroutine_threadsafe(sender, self._loop))
        self._loop.call_soon_threadsafe(self._outboxes[peer].put_nowait, message)

    def receive(self, peer: int) -> Array:
        last_peer_check = time.monotonic()
        while True:
            try:
                message = self._inboxes[peer].get(timeout=_CANCEL_CHECK_SECONDS)
            except queue.Empty:
                self.check_cancelled()
                if time.monotonic() - last_peer_check > _PEER_CHECK_SECONDS:
                    self._check_peers()
                    last_peer_check = time.monotonic()
            else:
                if message is None:
                    raise ConnectionError(f"the connection to {self._addresses[peer]} closed")
                return message

    def check_cancelled(self) -> None:
        is_closing = self._worker.status.name.startswith(("closing", "closed"))
        if is_closing or self._task.state == "cancelled":
            raise CancelledError

    def close(self) -> None:
        for outbox in self._outboxes.values():
            self._loop.call_soon_threadsafe(outbox.put_nowait, None)
        del self._worker.extensions[_OPERATION][self._fit]

    def _check_peers(self) -> None:
        asking = asyncio.run_coroutine_threadsafe(self._worker.scheduler.ncores(), self._loop)
        if gone := set(self._addresses) - asking.result().keys():
            raise ConnectionError(f"{', '.join(sorted(gone))} left the cluster")

    async def _send_all(self, peer: int, outbox: asyncio.Queue[Array | None]) -> None:
        """Connect to a peer, and send it the outbox's messages until None comes."""
        pool = self._worker.rpc
        address = self._addresses[peer]
        rank, _ = self.place
        try:
            comm = await pool.connect(address)
            await comm.write({"op": _OPERATION, "fit": self._fit, "sender": rank, "reply": False})
            while (message := await outbox.get()) is not None:
                is_short = len(message) < _MIN_FRAME_BYTES
                payload = message.tobytes() if is_short else to_serialize(message.data)
                await comm.write({"message": payload})
            await comm.close()
            pool.reuse(address, comm)
        except OSError:
            self._inboxes[peer].put(None)
