"""The exceptions that all packages share. Each is also the built-in that a caller would catch."""


class MsgfluxError(Exception):
    """The root of the tree."""


class UsageError(MsgfluxError, TypeError):
    """The wrong kind of object was given, or a class, hook or rule is defined wrongly."""


class ArgumentError(MsgfluxError, ValueError):
    """An argument is of the right kind but has a value that cannot be used."""


class ShapeError(ArgumentError):
    """Shapes do not fit together."""


class OutOfRangeError(ArgumentError, IndexError):
    """An embedding index or a class label is outside its range."""


class MissingDependencyError(MsgfluxError, ImportError):
    """An optional package is not installed. The message gives the command that installs it."""


class NotFoundError(MsgfluxError, AttributeError, LookupError):
    """A module has no submodule at that path."""


class StateError(MsgfluxError, ValueError, RuntimeError):
    """A state or a checkpoint does not fit, or cannot be read or written. Nothing was changed."""


class TapeError(MsgfluxError, ValueError):
    """A tape is damaged, or does not hold what is asked of it."""


class EventLoopError(MsgfluxError, RuntimeError):
    """A synchronous call would have stalled the event loop that its thread is running."""


class GradientError(MsgfluxError, RuntimeError):
    """Going on would lose a gradient, or give a wrong one."""


class UnsupportedError(MsgfluxError, TypeError, NotImplementedError):
    """Tensors do not support this NumPy function, option or dtype."""


class OperationError(MsgfluxError, RuntimeError):
    """An operation that a lazy tape had put off failed when it ran. The failure is the cause."""


class GraphError(MsgfluxError, ValueError):
    """A recorded graph, or an invocation of one, has wrong keys, counts or slots."""


class CheckError(MsgfluxError, AssertionError):
    """A check from `msgflux.testing` has failed."""


class DeadlineError(MsgfluxError, TimeoutError):
    """A `Timeout` expired."""


class OverloadedError(MsgfluxError, RuntimeError):
    """A `Limit` refused a call, because its queue was full."""


class EffectError(MsgfluxError, RuntimeError):
    """A `Retry`, a `Fallback` or a `Race` refused a call that might have repeated an effect."""

    retryable = False


class StreamError(MsgfluxError, RuntimeError):
    """A stream was read outside its block, or asked for a result that it does not have."""


class ConversationError(MsgfluxError, ValueError, RuntimeError):
    """A stored conversation cannot be read, or another run is using this one."""


class ToolError(MsgfluxError, RuntimeError):
    """Raise it in a tool to tell the model what went wrong. The run goes on."""


class ToolDenied(ToolError):
    """Raise it in a tool's pre-hook to refuse the call. The model is told, and the run goes on."""


class MCPError(MsgfluxError, ConnectionError):
    """An MCP server cannot be reached, or did not answer a call.

    Attributes:
        in_doubt: Whether the server may have carried the call out.
    """

    in_doubt = True


class ReplicaError(MsgfluxError, ConnectionError, RuntimeError):
    """A `Remote` has no replica to answer a call, or lost the one that had it.

    Attributes:
        retryable: Whether another attempt may succeed. `Retry` honours it.
        in_doubt: Whether the call had reached a replica, and so may have had its effects.
    """

    def __init__(self, message: str, retryable: bool = False, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.retryable, self.in_doubt = retryable, in_doubt


class ReplayMismatch(MsgfluxError, RuntimeError):
    """A replay or a resume has stopped, at a call that it may neither answer nor make.

    Attributes:
        path: The path of the call.
    """

    retryable = False

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


class RunError(MsgfluxError, ValueError):
    """A request does not fit a durable run, such as a second reply that differs from the first."""


class UnknownRunError(RunError, LookupError):
    """There is no durable run with this id, or it has no such question."""


class JournalError(MsgfluxError, OSError):
    """The database of durable runs cannot be read or written."""
