"""A cached property that takes no lock.

Python 3.11's own holds one while it computes, and a child that is forked meanwhile waits for ever.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            # Threads that come at once each compute a value, and all get the first to be stored.
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
