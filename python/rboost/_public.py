"""Gives public classes and functions their public path."""


def public[T](definition: T) -> T:
    """Make pickles name it as `rboost.<name>`, so that its private module is free to move.

    Pickles of version 0.1.0 name the private modules, so each class of that version must still be
    importable from the module that it had then. `tests/test_files.py` checks both.

    The price is that `inspect.getsource` finds the methods of such a class, but not the class:
    both it and `pickle` go by `__module__`.
    """
    definition.__module__ = "rboost"
    return definition
