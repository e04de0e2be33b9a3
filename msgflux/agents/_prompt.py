"""Instructions that can be learned."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from msgflux.agents._agent import AgentInput
from msgflux.agents._examples import (
    Pairs,
    Table,
    is_table,
    merged,
    read_pairs,
    shown,
    table_of,
    text_of,
)
from msgflux.agents._nearest import NGramIndex, Vectors, best, cosines, unit
from msgflux.autodiff import Tensor
from msgflux.basics.internal import count
from msgflux.bridge.internal import ASYNC, SYNC, ForkSafeLock, Mode, drive
from msgflux.errors import ArgumentError, StateError, UsageError
from msgflux.nn import Module
from msgflux.nn.internal import as_module, call_step, settings_of

_changing = ForkSafeLock()  # so that no change to the examples undoes another
_indexing = ForkSafeLock()  # so that the calls after a change build one index between them


class Prompt(Module):
    """An agent's instructions, followed by the examples that are nearest to each input.

    Use it as `Agent(model, instructions=Prompt(...))`. Its text and its examples are in
    `state_dict()`, so a checkpoint holds them.

    Args:
        text: The instructions. They are no template, so braces stay as they are.
        k: How many examples each call shows.
        embed: A module or function, plain or async, from a list of texts to a vector for each,
            such as an `EmbeddingModel`. Without it, texts are compared by their n-grams.

    Attributes:
        text: The instructions. Assign to it to change them.
    """

    text: str
    example_table: Table
    _index: NGramIndex | None = None
    _uncopied = ("_index",)

    def __init__(
        self, text: str, *, k: int = 5, embed: Callable[[list[str]], Any] | Module | None = None
    ) -> None:
        if not (embed is None or callable(embed)):
            raise UsageError(
                f"embed takes a module or a function, not {type(embed).__name__}: "
                'Prompt(text, embed=EmbeddingModel("name")).'
            )
        self.register_buffer("text", _checked(text))
        self.register_buffer("example_table", table_of({}))
        self.k = count("k", k)
        self.embed = None if embed is None else as_module(embed)

    @property
    def examples(self) -> list[tuple[str, Any]]:
        """A copy of the pairs. Each answer is text or a dict. Assign some to drop the rest."""
        table = self._table()
        return list(zip(table["inputs"], map(json.loads, table["answers"]), strict=True))

    @examples.setter
    def examples(self, pairs: Pairs) -> None:
        answers = read_pairs(pairs)
        with _changing.lock:
            old = self._table()
            rows = {text: row for row, text in enumerate(old["inputs"])}
            if not answers.keys() <= rows.keys():
                raise ArgumentError(
                    f"{self.name} has no example with one of these inputs. Assign to `examples` "
                    "only to drop some, and add new ones with add_examples."
                )
            vectors = old["vectors"]
            kept = None if vectors is None else vectors[[rows[text] for text in answers]]
            self.example_table = table_of(answers, kept, old["embedder"])

    def add_examples(self, pairs: Pairs) -> None:
        """Add inputs with their right answers: all of them or, after an error, none.

        It is safe while requests run. With `embed`, the inputs are embedded now.

        Args:
            pairs: Each is an input, as the agent gets it, and its answer, as text or as a value
                of the agent's `output_type`. A later answer to an input replaces the earlier.
        """
        drive(self._add(SYNC, pairs))

    async def aadd_examples(self, pairs: Pairs) -> None:
        """`add_examples`, for async code."""
        await self._add(ASYNC, pairs)

    def forward(self, prompt: AgentInput) -> str:
        """The instructions for one input. With no examples, they are `text`.

        Raises:
            StateError: If the vectors of the examples were not made by this `embed`.
        """
        return drive(self._write(SYNC, prompt))

    async def aforward(self, prompt: AgentInput) -> str:
        """`forward`, for `acall`."""
        return await self._write(ASYNC, prompt)

    def extra_repr(self) -> str:
        return f"k={self.k}, examples={len(self.example_table['inputs'])}"

    async def _write(self, mode: Mode, prompt: AgentInput) -> str:
        text, table, query = _checked(self.text), self._table(), text_of(prompt)
        if not table["inputs"]:
            return text
        self._check_vectors(table)
        # Embedding models refuse an empty text, which an image alone has.
        vectors = await self._embedded(mode, [query]) if query.strip() else None
        self._check_width(table, vectors)
        search = partial(self._nearest, table, query, vectors)
        rows = await mode.call(search, self.name, blocking=True)
        examples = shown(table, reversed(rows))  # the nearest stands next to the input
        return f"{text}\n\n{examples}" if text else examples

    def _nearest(self, table: Table, query: str, vectors: Vectors | None) -> list[int]:
        if table["vectors"] is None:
            scores = self._index_of(table["inputs"]).scores(query)
        elif vectors is None:
            scores = np.zeros(len(table["inputs"]))
        else:
            scores = cosines(table["vectors"], vectors[0])
        return best(scores, count("k", self.k))

    def _index_of(self, inputs: tuple[str, ...]) -> NGramIndex:
        if (index := self._index) is None or index.texts is not inputs:
            with _indexing.lock:
                if (index := self._index) is None or index.texts is not inputs:
                    index = self._index = NGramIndex(inputs, index)
        return index

    async def _add(self, mode: Mode, pairs: Pairs) -> None:
        if answers := read_pairs(pairs):
            # Embedded now and kept in the state. Were the vectors a cache, a request's external
            # calls would depend on the requests before it, and its tape would not replay.
            new = table_of(answers, await self._embedded(mode, list(answers)), self._embedder())
            await mode.call(partial(self._merge, new), self.name, blocking=True)

    def _merge(self, new: Table) -> None:
        with _changing.lock:
            old = self._table()
            if not set(old["inputs"]) <= set(new["inputs"]):
                self._check_vectors(old)
                self._check_width(old, new["vectors"])
                new = merged(old, new)
            self.example_table = new

    def _table(self) -> Table:
        if not is_table(table := self.example_table):
            raise StateError(
                f"The example_table of {self.name} is damaged. Load a state that a Prompt gave."
            )
        return table

    async def _embedded(self, mode: Mode, texts: list[str]) -> Vectors | None:
        if self.embed is None:
            return None
        given = await call_step(as_module(self.embed), mode, ([*texts],), {})
        try:
            vectors = np.asarray(given.value() if isinstance(given, Tensor) else given, float)
        except (TypeError, ValueError):
            fault = f"a {type(given).__name__} that is no table of numbers"
        else:
            if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size:
                fault = f"the shape {vectors.shape} for a list of {len(texts)}"
            elif not np.isfinite(vectors).all():
                fault = "numbers that are not finite"
            else:
                return unit(vectors)
        raise UsageError(
            f"The embed of {self.name} gave {fault}. Return a vector for each text in the list, "
            "all of one length."
        )

    def _embedder(self) -> str | None:
        """A digest of the settings of `embed`, which leaves no secret in a checkpoint."""
        settings = None if self.embed is None else settings_of(as_module(self.embed))
        if settings is None:
            return None
        held = settings if isinstance(settings, list) else [settings]  # as a wrapper gives them
        text = json.dumps(held, sort_keys=True, default=lambda value: type(value).__name__)
        return hashlib.sha256(text.encode()).hexdigest()

    def _check_vectors(self, table: Table) -> None:
        if table["vectors"] is None and self.embed is not None:
            raise self._misfit("have no vectors, but it has an embed")
        if table["vectors"] is not None and self.embed is None:
            raise self._misfit("have vectors, but it has no embed")
        if table["embedder"] and self._embedder() not in (None, table["embedder"]):
            raise self._misfit("were embedded by another model, or with other settings")

    def _check_width(self, table: Table, vectors: Vectors | None) -> None:
        known = table["vectors"]
        if known is not None and vectors is not None and known.shape[1] != vectors.shape[1]:
            raise self._misfit(
                f"have vectors of length {known.shape[1]}, but its embed gives {vectors.shape[1]}"
            )

    def _misfit(self, fault: str) -> StateError:
        return StateError(
            f"The examples of {self.name} {fault}. Build it as it was when they were added, or "
            "add them all again: prompt.add_examples(prompt.examples)."
        )


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise UsageError(
            f"A Prompt's text is a str, not {type(text).__name__}. Give a function that computes "
            "instructions to the agent itself: Agent(model, instructions=function)."
        )
    return text
