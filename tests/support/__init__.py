"""What tests in several folders share."""

import io
import os
from urllib.error import HTTPError

import anyio
import pytest

import msgflux as mf


def require(condition, reason):
    """Skip a test whose needs are not met, except in CI, where that is a failure."""
    if not condition:
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI must provide this: {reason}")
        pytest.skip(reason)


async def until(condition):
    """Wait for something that another thread or process makes true."""
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.002)


class Witness(mf.ForwardHooks):
    """Keeps every call that it sees."""

    def __init__(self):
        self.begun = []
        self.ended = []

    def on_forward_begin(self, call):
        self.begun.append(call)

    def on_forward_end(self, call):
        self.ended.append(call)

    def balanced(self):
        return sorted(call.id for call in self.begun) == sorted(call.id for call in self.ended)


def urllib_error(status, text=""):
    """It is closed, since an open one warns when it is freed."""
    with HTTPError(f"http://api/{text}", status, text, {}, io.BytesIO()) as error:
        return error
