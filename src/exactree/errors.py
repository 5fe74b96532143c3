"""The errors and warnings that exactree raises. Each message names the cause and the fix."""


class ExactreeError(Exception):
    """Base class of the errors that the user can fix.

    The command line prints these errors without a traceback.
    """


class DataError(ExactreeError, ValueError):
    """The input table, the target or the sample weights are invalid."""


class ParameterError(ExactreeError, ValueError):
    """A parameter has an invalid value."""


class ModelFileError(ExactreeError, ValueError):
    """A file is not a complete, valid exactree model."""


class ExportError(ExactreeError, ValueError):
    """The export format cannot represent the model exactly."""


class BackendError(ExactreeError, RuntimeError):
    """The requested backend cannot run on this machine."""


class OutOfMemoryError(ExactreeError, MemoryError):
    """The operation requires more memory than is available."""


class ScratchError(ExactreeError, RuntimeError):
    """The scratch files of an out-of-core fit cannot be written to disk."""


class ClusterError(ExactreeError, RuntimeError):
    """A Dask cluster is unreachable, or repeatedly loses workers."""


class DataWarning(UserWarning):
    """Part of the input was ignored: an excluded column, or categories not seen in training."""


class FitWarning(UserWarning):
    """A fit gave a model that is unlikely to be the intended one. The message says what to try."""


class ExportWarning(UserWarning):
    """An exported model matches the original only on some rows, which the message describes."""


def format_install_hint(extra: str) -> str:
    """Return the instruction that installs `extra`. It names a path: exactree is not on PyPI."""
    return f"Run `pip install '.[{extra}]'` in a clone of exactree"
