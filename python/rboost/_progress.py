"""Callbacks and the progress bar."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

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
    #: The validation rows' metrics, by their names in `scoring`. The loss is "loss".
    scores: Mapping[str, float] = {}


#: Ends the fit by returning a true value.
type Callback = Callable[[Progress], Any]


class Reporter(NamedTuple):
    """The functions that Rust calls with the fields of a `Progress`. None means nobody listens."""

    #: Called after the rounds of the last fit. It answers whether to stop.
    callback: Callable[..., bool] | None = None
    #: The seconds for which Rust need not call that again.
    pause: float = 0.0
    #: Called now and then during the trials that come before the last fit.
    trial_callback: Callable[..., Any] | None = None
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

    from tqdm.auto import tqdm

    with tqdm(unit="round", postfix="preparing", mininterval=_BAR_PAUSE / 2) as bar:
        # A user's callback must see every round.
        pause = 0.0 if listeners else _BAR_PAUSE
        show_round = partial(_show_round, bar)
        listeners.append(show_round)
        yield Reporter(report, pause, partial(_show_trial, bar), show_round)


def _show_trial(bar: Any, *fields: Any) -> None:
    # Most of the quick boosters that search for derived features hold out no rows.
    loss = Progress(*fields).validation_loss
    text = "deriving features" if loss is None else f"trying recipes, validation_loss={loss:.5g}"
    bar.set_postfix_str(text)


def _show_round(bar: Any, progress: Progress) -> None:
    if bar.n == 0:
        # Binning and trials say nothing about the speed of the rounds.
        bar.reset(progress.n_rounds)
    text = f"train_loss={progress.train_loss:.5g}"
    if progress.validation_loss is not None:
        text += f", validation_loss={progress.validation_loss:.5g}"
    bar.set_postfix_str(text, refresh=False)
    bar.total = progress.n_rounds
    bar.update(progress.round - bar.n)
