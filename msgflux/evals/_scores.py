"""Calls the user's `score`, and checks what it gives."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from msgflux.agents import Agent
from msgflux.autodiff import Tensor
from msgflux.basics.internal import is_async, message_of
from msgflux.bridge.internal import ASYNC
from msgflux.errors import UsageError
from msgflux.evals._case import Stopped
from msgflux.nn import Module
from msgflux.nn.internal import innermost
from msgflux.records.internal import arguments_of
from msgflux.replay.internal import entry_to_replay
from msgflux.tape import Tape
from msgflux.tape.internal import log_of
from msgflux.values.internal import describe, text_of

Score = Callable[..., Any]

_SHOWN = 100_000  # characters of each value, to an agent that judges


def check_score(score: object) -> None:
    problem = UsageError(
        "score takes a function of the output and the tape, such as "
        'lambda output, tape: output == tape.feedback["expected"].'
    )
    if not callable(score) or isinstance(score, type):
        raise problem
    if inspect.isfunction(score):
        try:
            inspect.signature(score, follow_wrapped=False).bind(None, None)
        except TypeError:
            raise problem from None


async def score_of(score: Score, output: object, tape: Tape) -> float:
    is_agent = isinstance(score, Module) and isinstance(innermost(score), Agent)
    try:
        if not isinstance(score, Module):
            call = partial(score, output, tape)
            given = await ASYNC.call(call, "The score", blocking=not is_async(score))
        elif is_agent:
            given = await score.acall(_question(output, tape))
        else:
            given = await score.acall(output, tape)
    except Exception as error:
        why = f"score raised {type(error).__name__}: {message_of(error)}"
        match error:
            case KeyError(args=(str(name),)) if name not in tape.feedback:
                why += f". If that is feedback, take only the tapes with has_feedback={name!r}"
        raise Stopped("score", f"{why}.") from None
    number = given.value() if isinstance(given, Tensor) else given
    if isinstance(number, np.ndarray | np.generic) and number.size == 1:
        number = number.item()
    if not isinstance(number, Real) or not math.isfinite(number):
        fix = "Give the agent output_type=bool" if is_agent else "Return a finite number or a bool"
        raise Stopped("score", f"score gave {text_of(given, 60)}. {fix}.")
    return float(number)


def _question(output: object, tape: Tape) -> str:
    """Each value is quoted, so none can pass for another part."""
    root = entry_to_replay(log_of(tape), None)
    request = [f"{name} = {describe(value, _SHOWN)}" for name, value in arguments_of(root)]
    feedback = [f"{name} = {text_of(value, _SHOWN)}" for name, value in tape.feedback.items()]
    parts = {"Request": request, "Answer": [text_of(output, _SHOWN)], "Feedback": feedback}
    return "\n\n".join("\n".join([f"{title}:", *lines]) for title, lines in parts.items() if lines)
