"""A model, dataclass or named tuple comes back from a file as it was, or is refused by name."""

import collections
import pickle

import pydantic
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import TapeError
from msgflux.tape import Record
from tests.support.exact import (
    Line,
    Quote,
    loaded,
    locked_line,
    outside,
    record,
    replayed,
    replayed_from,
    saved,
    stored,
)
from tests.support.values import Point


def test_a_model_comes_back_without_running_its_code_again():
    quote = Quote(cents=5, note="extra")
    quote._source = "offer"
    found = replayed(quote, Quote)
    assert found == quote
    assert (found.cents, found.fees, found._net, found._source) == (500, [7], 500, "offer")
    assert (found.model_extra, found.model_fields_set) == ({"note": "extra"}, {"cents", "note"})


class Page(pydantic.BaseModel, extra="allow", frozen=True):
    url: pydantic.HttpUrl = pydantic.Field(alias="link")


def test_a_url_keeps_its_class_and_an_extra_field_may_have_the_name_of_an_aliased_one():
    page = Page(link="https://example.com/a", url="other")
    found = replayed(page, Page)
    assert (found, type(found.url), found.model_extra) == (page, type(page.url), {"url": "other"})


def test_a_model_gets_the_defaults_that_its_class_has_gained():
    def cart(**members):
        return type("Cart", (pydantic.BaseModel,), {"__module__": __name__, **members})

    old = cart(__annotations__={"size": int}, _seen=0)
    new = cart(
        __annotations__={"size": int, "tags": list},
        tags=pydantic.Field(default_factory=list),
        _seen=0,
        _page=1,
    )
    found = replayed_from(stored(old(size=2)), new)
    assert (found.size, found.tags, found._page, found.model_fields_set) == (2, [], 1, {"size"})


def test_a_dataclass_keeps_attributes_that_are_no_fields():
    assert vars(replayed(Line(99), Line)) == {"cents": 100, "tax": 20}


def test_a_value_that_does_not_fit_its_class_any_more_is_refused():
    with pytest.raises(TapeError, match=r"Point, which cannot be rebuilt.*'y'"):
        replayed_from(stored(Point(1, 2)) | {"fields": {"x": 1}}, Point)


def test_an_attribute_that_cannot_be_stored_is_refused_in_an_answer_but_not_in_an_input():
    module = outside(locked_line)
    with pytest.raises(TapeError, match="the lock in it was not recorded"):
        record(module)[0].replay(module, types=[Line])
    module = nn.Sequential(locked_line, outside(lambda line: line.cents))
    assert record(module)[0].replay(module) == 2


def test_a_loaded_record_gives_its_fields_as_attributes():
    Row = collections.namedtuple("Row", "count type corner")
    found = record(outside(lambda: Row(3, "a", Point(1, 2))))[0].entries[0].output
    assert type(found) is Record
    assert (found.count, found.corner.y, found.fields["type"]) == (3, 2, "a")
    assert found.type.endswith(":Row")
    assert not hasattr(found, "other")
    assert pickle.loads(pickle.dumps(found)) == found


@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_metadata_has_a_record_only_for_a_class_that_is_not_known(earlier_calls):
    module = nn.Sequential(lambda: [type(one) for one in mf.metadata().get("items", ())])
    with mf.Tape(values=True) as tape:
        for _ in range(earlier_calls):
            module()
        with mf.ExecutionContext(metadata={"items": [Line(1), Point(1, 2)]}):
            module()
    tape = loaded(saved(tape))
    assert tape.replay(module, entry=tape.find("")[-1], types=[Line]) == [Line, Record]
