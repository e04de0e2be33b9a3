"""The backward pass of one call on a replica, which runs the call again."""

from typing import Any

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Derivative
from msgflux.bridge.internal import run_in_thread
from msgflux.errors import GradientError
from msgflux.ray._answers import player_of
from msgflux.ray._forward import callers_context, reached_by
from msgflux.ray._snapshot import Version
from msgflux.ray._wire import (
    Reply,
    Request,
    needing_gradients,
    pack,
    pack_error,
    unpack,
    with_traceback,
)


async def backward(version: Version, request: Request, tensors: list[Tensor], work: bytes) -> bytes:
    """Run a call again, and answer with the cotangent of each operand, or `None`."""
    step, operands = version.step, [*version.operands, *needing_gradients(tensors)]
    try:
        answers, reached, expected, cotangents, wanted = unpack(work)[0]
        player = player_of(answers, step)
        with callers_context(request, ()), player.playing():
            output = await step.acall(*request.args, **request.kwargs)
        if player.failure is not None:
            raise player.failure
        outputs = needing_gradients(pack(output).tensors)
        if reached_by(outputs, operands, step) != reached or not all(
            map(_close, outputs, expected)
        ):
            raise GradientError(
                f"{step.name} gave another result when it was run again for backward, so its "
                "gradient would be wrong. Read clocks, counters and your own random numbers "
                "through an external module, keep parameters out of external modules, and do "
                "not draw dropout masks in concurrent branches."
            )
        inputs = [one if want else None for one, want in zip(operands, wanted, strict=True)]
        found = await run_in_thread(lambda: Derivative(inputs, outputs).pull(cotangents, False))
        return pack(Reply(found)).data
    except BaseException as error:
        return pack_error(with_traceback(error))


def _close(output: Tensor, expected: Any) -> bool:
    """Equal but for rounding, in which machines may differ."""
    if output.shape != expected.shape:
        return False
    share = np.sqrt(np.finfo(output.dtype).eps)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(output.value(), expected, share, share * scale, equal_nan=True))
