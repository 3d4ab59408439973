"""Callbacks and the progress bar."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from rboost._public import public
from rboost._typing import Array

#: The seconds between updates of the bar. Each takes the GIL, which would slow short rounds.
_BAR_PAUSE = 0.1


@public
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
    """Passes the progress of a fit on to the callbacks and the bar."""

    #: The one function that Rust calls after rounds, or None if nobody listens.
    callback: Callable[..., bool] | None = None
    #: The seconds for which Rust need not call again.
    pause: float = 0.0
    bar: Callback | None = None

    def finish(self, history: dict[str, Array]) -> None:
        """Show the last round that was kept."""
        if self.bar is None:
            return
        if n_rounds := len(history["train_loss"]):
            last = {name: float(values[-1]) for name, values in history.items()}
            self.bar(Progress(n_rounds, n_rounds, last["train_loss"], last.get("validation_loss")))


@contextmanager
def reporting(callbacks: Callback | Iterable[Callback] | None, verbose: int) -> Iterator[Reporter]:
    """A reporter for one fit. Its bar, if `verbose` asks for one, is closed afterwards."""
    listeners = [callbacks] if callable(callbacks) else list(callbacks or ())
    if not all(map(callable, listeners)):
        raise TypeError("callbacks must be a list of functions that take a rboost.Progress")

    def report(*fields: Any) -> bool:
        # Every listener is called, even after one has asked to stop.
        answers = [listener(Progress(*fields)) for listener in listeners]
        return any(answers)

    if not verbose:
        yield Reporter(report if listeners else None)
        return
    with _bar() as bar:
        # A user's callback must see every round.
        pause = 0.0 if listeners else _BAR_PAUSE
        listeners.append(bar)
        yield Reporter(report, pause, bar)


@contextmanager
def _bar() -> Iterator[Callback]:
    from tqdm.auto import tqdm

    with tqdm(unit="round", postfix="preparing", mininterval=_BAR_PAUSE / 2) as bar:

        def show(progress: Progress) -> None:
            if progress.round == 0:
                loss = progress.validation_loss
                bar.set_postfix_str(f"trying recipes, validation_loss={loss:.5g}")
                return
            if bar.n == 0:
                # Binning and trials say nothing about the speed of the rounds.
                bar.reset(progress.n_rounds)
            text = f"train_loss={progress.train_loss:.5g}"
            if progress.validation_loss is not None:
                text += f", validation_loss={progress.validation_loss:.5g}"
            bar.set_postfix_str(text, refresh=False)
            bar.total = progress.n_rounds
            bar.update(progress.round - bar.n)

        yield show
