"""Callbacks and the progress bar."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from rboost._typing import Array

_BAR_PAUSE = 0.1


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


class Reporter(NamedTuple):
    #: The one function that Rust calls after rounds, or None if nobody listens.
    callback: Callable[..., bool] | None = None
    #: The seconds for which Rust need not call again.
    pause: float = 0.0
    bar: Callback | None = None

    def finish(self, history: dict[str, Array]) -> None:
        """Show the last round that was kept."""
        if self.bar and (n_rounds := len(history["train_loss"])):
            last = {name: float(values[-1]) for name, values in history.items()}
            self.bar(Progress(n_rounds, n_rounds, last["train_loss"], last.get("validation_loss")))


@contextmanager
def reporting(callbacks: Callback | Iterable[Callback] | None, verbose: int) -> Iterator[Reporter]:
    listeners = [callbacks] if callable(callbacks) else list(callbacks or ())
    if not all(map(callable, listeners)):
        raise TypeError("callbacks must be a list of functions that take a rboost.Progress")

    def report(*fields: Any) -> bool:
        answers = [listener(Progress(*fields)) for listener in listeners]
        return any(answers)

    if not verbose:
        yield Reporter(report if listeners else None)
        return
    with _bar() as bar:
        pause = 0.0 if listeners else _BAR_PAUSE
        listeners.append(bar)
        yield Reporter(report, pause, bar)


@contextmanager
def _bar() -> Iterator[Callback]:
    from tqdm.auto import tqdm

    with tqdm(unit="round", postfix="preparing", mininterval=_BAR_PAUSE / 2) as bar:

        def show(progress: Progress) -> None:
            if not progress.round:
                bar.set_postfix_str(
                    f"trying recipes, validation_loss={progress.validation_loss:.5g}"
                )
                return
            if not bar.n:
                # Binning and trials say nothing about the speed of the rounds.
                bar.reset(progress.n_rounds)
            losses = progress._asdict().items()
            text = ", ".join(f"{k}={v:.5g}" for k, v in losses if "loss" in k and v is not None)
            bar.set_postfix_str(text, refresh=False)
            bar.total = progress.n_rounds
            bar.update(progress.round - bar.n)

        yield show
