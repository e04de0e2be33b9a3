"""One log record for each call."""

import logging
from typing import Any

from msgflux.basics.internal import printable
from msgflux.errors import UsageError
from msgflux.observe._disclosure import Disclosure
from msgflux.records.internal import shown_attributes
from msgflux.runtime import Call, ForwardHooks
from msgflux.values import Redactor
from msgflux.views.internal import duration


class LoggingHooks(ForwardHooks):
    """Writes one standard `logging` record at the end of each call.

    An outermost call is logged at `INFO`, or at `ERROR` if it failed. A call inside it is logged
    at `DEBUG`, or at `WARNING` if it failed, since its caller may yet recover.

    Args:
        logger: By default, the one named `msgflux.calls`.
        values: Add arguments, outputs and exception messages, redacted and shortened.
        error_messages: Add exception messages alone.
        redact: What to leave out. `None` means the default policy.
    """

    def __init__(
        self,
        logger: logging.Logger | None = None,
        *,
        values: bool = False,
        error_messages: bool = False,
        redact: Redactor | None = None,
    ) -> None:
        if logger is not None and not isinstance(logger, logging.Logger):
            raise UsageError(
                f"logger takes a logging.Logger, not {type(logger).__name__}. "
                "Pass logging.getLogger(name)."
            )
        self._logger = logger or logging.getLogger("msgflux.calls")
        self._show = Disclosure(values, error_messages, redact)
        self._running: dict[int, dict[str, Any] | None] = {}  # by call id, with its arguments

    def on_forward_begin(self, call: Call) -> None:
        """Note the arguments, if they are to be logged, before the call can change them."""
        self._running[call.id] = None
        if self._show.values and self._logger.isEnabledFor(self._level(call)):
            self._running[call.id] = self._show.arguments(call)

    def on_forward_end(self, call: Call) -> None:
        """Write the record."""
        arguments = self._running.pop(call.id, None)
        level = self._level(call)
        if self._logger.isEnabledFor(level):
            self._logger.handle(self._record(call, level, arguments))

    def _level(self, call: Call) -> int:
        inner = call.parent is not None and call.parent.id in self._running
        if call.status == "error":
            return logging.WARNING if inner else logging.ERROR
        return logging.DEBUG if inner else logging.INFO

    def _record(
        self, call: Call, level: int, arguments: dict[str, Any] | None
    ) -> logging.LogRecord:
        show = self._show
        name, path = show.label(call.name), show.label(call.path)
        fields: dict[str, Any] = {
            "call_name": name,
            "path": path,
            "status": call.status,
            "duration_ms": call.duration_ns / 1e6,
            "call_id": call.id,
            "parent_id": call.parent and call.parent.id,
            "trace_id": call.trace_id,
            "metadata": show.facts(call.metadata),
            "attributes": show.facts(shown_attributes(call.attributes, show.values)),
        }
        subject = name if path in ("", name) else f"{path} ({name})"
        message = f"{subject} {call.status} in {duration(call.duration_ns)}"
        if call.replayed:
            fields["replayed"] = True
            message += " (replayed)"
        if error := show.error(call):
            fields |= {"error_type": error.type, "error_frames": list(error.frames)}
            if error.message is not None:
                fields["error_message"] = error.message
            message += f": {error}" + (f" at {error.frames[-1]}" if error.frames else "")
        if show.values:
            fields["arguments"] = show.arguments(call) if arguments is None else arguments
            if call.status == "ok":
                output = show.value(call.output)
                # Nested text is escaped by whatever prints its container.
                fields["output"] = printable(output) if isinstance(output, str) else output
        logger = self._logger
        record = logger.makeRecord(logger.name, level, __file__, 0, message, (), None)
        # Not through `extra`, which raises if the host's record factory has set one of the names.
        vars(record).update(fields)
        return record
