"""The tape that users hold."""

import fnmatch
import os
import warnings
from collections.abc import Coroutine, Iterable, Mapping
from typing import Any, Self, Unpack, overload

from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import GradBlock, LazyQueue, backward, grad_scope, gradient
from msgflux.basics.internal import count, flag
from msgflux.bridge.internal import ASYNC, SYNC, AlsoAsync, Mode, drive
from msgflux.errors import UsageError
from msgflux.nn import Module
from msgflux.records import Entry
from msgflux.records.internal import CallLog, Recorder, read_into, write_file
from msgflux.replay.internal import ReplayOptions, run_again
from msgflux.runtime import Call
from msgflux.runtime.internal import current_scope, enter, leave, tracked
from msgflux.tape._gradients import GradientLog
from msgflux.values import Redactor
from msgflux.values.internal import policy_of
from msgflux.views.internal import embedded, render


class Tape(Recorder, AlsoAsync):
    """Records every call inside a `with` block, across its tasks and threads.

    As an ordinary observer, in `ExecutionContext(hooks=[tape])`, it records calls alone: `grad`
    and `lazy` take effect in its own block.

    Args:
        grad: Also record operations on tensors, for `backward` and `gradient`.
        values: Also keep a snapshot of each call's arguments and output.
        error_messages: Keep exceptions' messages, which often quote users' input, in its file and
            its viewer too. `values` does so as well.
        lazy: Check each operation's shapes at once, but compute nothing until a value is read.
        max_entries: Calls beyond this are only counted, in `dropped`.
        redact: What to leave out of values, attributes, metadata and error messages.

    Attributes:
        feedback: What people have said of its request, if it came from a `TapeStore`. It is no part
            of the tape's file.
    """

    def __init__(
        self,
        *,
        grad: bool = False,
        values: bool = False,
        error_messages: bool = False,
        lazy: bool = False,
        max_entries: int = 100_000,
        redact: Redactor | None = None,
    ) -> None:
        max_entries = count("max_entries", max_entries, 0)
        super().__init__(CallLog(values=values, max_entries=max_entries, policy=policy_of(redact)))
        self._shares_messages = flag("values", values) | flag("error_messages", error_messages)
        self.feedback: dict[str, Any] = {}
        self._grad = grad
        self._queue = LazyQueue() if lazy else None
        self._gradients: GradientLog | None = None
        self._entered = False
        self._block: GradBlock | None = None
        self._metadata_source: Mapping[str, Any] | None = None

    @property
    def id(self) -> str:
        """32 hex digits."""
        return self._log.id

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata of the context in which the tape began, or its first call did."""
        return self._log.metadata

    @metadata.setter
    def metadata(self, metadata: dict[str, Any]) -> None:
        self._log.metadata = metadata

    @property
    def entries(self) -> list[Entry]:
        """One for each call, in the order in which they began."""
        return self._log.entries

    @property
    def dropped(self) -> int:
        """How many calls it lacks, such as those that came after `max_entries`."""
        return self._log.dropped

    @property
    def pending(self) -> int:
        """How many operations a lazy tape has not yet run."""
        return 0 if self._queue is None else self._queue.count()

    def find(self, path: str) -> list[Entry]:
        """The entries whose path matches a glob, such as `"router.*"`. `""` is the outermost."""
        return [e for e in self.entries if e.path == path or fnmatch.fnmatchcase(e.path, path)]

    def backward(self, target: Tensor, seed: ArrayLike | None = None) -> None:
        """Add the target's gradient into the `grad` of every parameter that it depends on.

        Args:
            target: A tensor computed inside a gradient tape.
            seed: The gradient with respect to the target. One number needs none.
        """
        backward(target, seed)

    @overload
    def gradient(  # type: ignore[overload-overlap]
        self, target: Tensor, sources: Tensor, seed: ArrayLike | None = None
    ) -> Tensor | None: ...
    @overload
    def gradient(
        self, target: Tensor, sources: Mapping[str, Tensor], seed: ArrayLike | None = None
    ) -> dict[str, Tensor | None]: ...
    @overload
    def gradient(
        self, target: Tensor, sources: Iterable[Tensor], seed: ArrayLike | None = None
    ) -> list[Tensor | None]: ...
    def gradient(self, target: Tensor, sources: Any, seed: ArrayLike | None = None) -> Any:
        """The target's gradient for each source, or `None` where it does not depend on it.

        No `grad` changes. Inside a gradient tape, the result can be differentiated in turn.
        """
        if isinstance(sources, Mapping):
            found = gradient(target, list(sources.values()), seed)
            return dict(zip(sources, found, strict=True))
        if isinstance(sources, Iterable) and not hasattr(sources, "shape"):
            return gradient(target, list(sources), seed)
        return gradient(target, [sources], seed)[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the tape as JSON Lines, all at once or not at all. A `.gz` suffix compresses it.

        The file also keeps the calls that the tape's resumes have made.
        """
        write_file(self._to_share(), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, redact: Redactor | None = None) -> Self:
        """Read a tape file. Nothing in it is run, and nothing that it names is imported.

        Args:
            path: The file.
            redact: What to leave out of the calls that a resume adds. The file names the keys of
                the redactor that it was recorded with, but not the patterns.

        Raises:
            TapeError: It is no tape, is damaged, or is past the limits. If only its end is torn
                off, the rest is returned, with a warning.
        """
        tape = cls(redact=redact)
        if tear := read_tape(tape, path):
            warnings.warn(tear, stacklevel=2)
        return tape

    def replay(self, module: Module, **options: Unpack[ReplayOptions]) -> Any:
        """Run the recorded call again, on today's code and weights, and return its output.

        External calls are answered from the tape, with their errors and events, and without
        running their hooks or children. Everything else really runs, but offline. So a replay
        inside a gradient tape is differentiable.

        Args:
            module: The module of the tape's one outermost call, or that of `entry`.

        Other Parameters:
            entry (Entry): Replay this call instead.
            external (list[str]): Globs of more paths to answer from the tape.
            live (list[str | Module]): Globs or modules whose calls are really made, where they
                would otherwise stop the replay.
            stubs (dict[str, Callable]): By glob, functions that answer such calls instead.
            types (list[type]): Classes of recorded values that no annotation names.
            allow_redacted (bool): Go on with `[redacted]` in place of a secret.

        Raises:
            ReplayMismatch: It stopped at a call, even if the pipeline caught that.
            TapeError: The tape lacks values or entries, or is from another pipeline.
        """
        return drive(self._rerun(module, SYNC, False, options))

    async def areplay(self, module: Module, **options: Unpack[ReplayOptions]) -> Any:
        """`replay`, through `acall`."""
        return await self._rerun(module, ASYNC, False, options)

    def resume(self, module: Module, **options: Unpack[ReplayOptions]) -> Any:
        """Finish a failed run, without repeating an effect.

        What succeeded, and each failure that the run got over, is answered from the tape. The rest
        really runs, and the tape remembers it for later resumes. The options are those of `replay`.

        Raises:
            ReplayMismatch: It stopped at an effect that is in doubt, or whose inputs have changed.
        """
        return drive(self._rerun(module, SYNC, True, options))

    async def aresume(self, module: Module, **options: Unpack[ReplayOptions]) -> Any:
        """`resume`, through `acall`."""
        return await self._rerun(module, ASYNC, True, options)

    def _rerun(
        self, module: Module, mode: Mode, resume: bool, options: ReplayOptions
    ) -> Coroutine[Any, Any, Any]:
        return run_again(self._log, module, mode, resume=resume, **options)

    def on_forward_begin(self, call: Call) -> None:
        """Start an entry."""
        if call.metadata and not self._log.entries and not self._log.closed:
            self._take_metadata(call.metadata)
        self._log.begin(tracked(call))

    def on_forward_end(self, call: Call) -> None:
        """Finish an entry."""
        entry = self._log.end(tracked(call))
        if entry is not None and self._gradients is not None:
            self._gradients.watch(entry, call.output)

    def _to_share(self) -> CallLog:
        return self._log if self._shares_messages else self._log.without_messages()

    def _take_metadata(self, metadata: Mapping[str, Any]) -> None:
        if metadata and metadata is not self._metadata_source:
            self._metadata_source = metadata
            self.metadata.update(self._log.snapshots.plain(metadata))

    def __enter__(self) -> Self:
        if self._entered or self._log.closed:
            raise UsageError("A tape records one `with` block. Make a new Tape() for the next.")
        self._entered = True
        if metadata := enter(self, (self,)).metadata:
            self._take_metadata(metadata)
        if self._grad or grad_scope.get().recording is not None:
            self._gradients = GradientLog(self._log.by_id)
        if self._gradients is not None or self._queue is not None:
            self._block = GradBlock(record=self._grad, stage=self._queue, listener=self._gradients)
            self._block.__enter__()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._log.close()
        block, self._block, self._metadata_source = self._block, None, None
        if block is not None:
            block.__exit__()
        leave(current_scope, self)

    def __str__(self) -> str:
        return render(self._log)

    def _repr_html_(self) -> str:
        return embedded(self._to_share())

    def __repr__(self) -> str:
        return f"<Tape {self.id[:8]} with {len(self.entries)} entries>"


def read_tape(tape: Tape, path: str | os.PathLike[str], data: bytes | None = None) -> str | None:
    """Fill a new tape from a file. Returns a warning if that is cut short."""
    tape._shares_messages = True
    tape._log.close()
    return read_into(tape._log, path, data)


def log_of(tape: Tape) -> CallLog:
    """What the tape has recorded, in the form that the packages below this one take."""
    return tape._log
