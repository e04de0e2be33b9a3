"""Values in the forms that a version 1 file has for them still replay."""

import collections

import httpx
import pydantic
import pytest

import msgflux.nn as nn
from msgflux.errors import ReplayMismatch
from tests.support.effects import Service
from tests.support.exact import (
    Line,
    Quote,
    Tags,
    as_version_1,
    lines_of,
    loaded,
    replayed_from,
    stored,
)


class Name(str):
    pass


@pytest.mark.parametrize(
    ("value", "version_1"),
    [
        (collections.Counter(a=1), {"a": 1}),
        (collections.defaultdict(lambda: 0), {}),
        ({Name("a"): Tags("ann", [1])}, {"a": [1]}),
        ({Name("b"), "a"}, {"$": "set", "items": ["a", "b"]}),
        ({"has_password": True}, {"has_password": {"$": "redacted"}}),
        (pydantic.HttpUrl("http://a.b/"), {"$": "pydantic_url", "value": "http://a.b/"}),
        (Line(1), {"$": "object", "type": "app:Line", "fields": {"cents": 2}}),
        (
            httpx.Response(204, extensions={"http_version": b"HTTP/2"}, default_encoding="ascii"),
            {
                "$": "response",
                "status": 204,
                "headers": [],
                "content": {"$": "bytes", "base64": ""},
                "request": None,
            },
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_input_on_a_version_1_tape_still_matches(value, version_1):
    service = Service()
    module = nn.Sequential(lambda: value, service)
    lines = as_version_1(lines_of(module))
    lines[-1]["values"]["args"] = [version_1]
    assert loaded(lines).replay(module) == f"{value}#1"
    assert len(service.calls) == 1
    with pytest.raises(ReplayMismatch):
        loaded(lines).replay(nn.Sequential(lambda: "other", service))


def test_a_model_on_a_version_1_tape_gets_its_private_attributes_from_its_post_init():
    old = stored(Quote(cents=5))
    del old["private"]
    assert replayed_from(old, Quote, version=1) == Quote(cents=5)
