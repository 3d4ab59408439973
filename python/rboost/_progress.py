"""Callbacks and the progress bar."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias


class Progress(NamedTuple):
    """What a callback is told after each round."""

    #: The rounds done so far.
    round: int
    #: The rounds that are planned, or None if early stopping alone decides.
    n_rounds: int | None
    train_loss: float
    validation_loss: float | None


#: Ends the fit by returning a true value.
Callback: TypeAlias = Callable[[Progress], Any]


@contextmanager
def reporting(
    callbacks: Callback | Iterable[Callback] | None, verbose: int
) -> Iterator[Callable[..., bool] | None]:
    """The one function that Rust calls after each round, or None if nobody listens."""
    listeners = [callbacks] if callable(callbacks) else list(callbacks or ())
    if not all(map(callable, listeners)):
        raise TypeError("callbacks must be a list of functions that take a rboost.Progress")

    def report(*fields: Any) -> bool:
        answers = [listener(Progress(*fields)) for listener in listeners]
        return any(answers)

    with ExitStack() as stack:
        if verbose:
            listeners.append(stack.enter_context(_bar()))
        yield report if listeners else None


@contextmanager
def _bar() -> Iterator[Callback]:
    from tqdm.auto import tqdm

    class Losses:
        """Is turned into text only when the bar is drawn, which is far less often than rounds."""

        latest: Progress | None = None

        def __str__(self) -> str:
            fields = self.latest._asdict().items() if self.latest else ()
            return ", ".join(f"{k}={v:.5g}" for k, v in fields if "loss" in k and v is not None)

    with tqdm(unit="round") as bar:
        bar.postfix = losses = Losses()

        def show(progress: Progress) -> None:
            bar.total, losses.latest = progress.n_rounds, progress
            bar.update(progress.round - bar.n)

        yield show
