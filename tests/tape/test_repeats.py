"""A tape holds a repeated value once, and gives every copy back as it was."""

import enum
import json
import random
import weakref

import numpy as np
import pydantic
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, Conversation
from msgflux.errors import TapeError
from msgflux.models import Message, ToolCall
from msgflux.testing import ScriptedModel
from tests.support.exact import file_of, loaded, saved

LONG = "word " * 40


class Open(pydantic.BaseModel, extra="allow"):
    pass


def taped(values):
    step = nn.Lambda(lambda value: None)
    with mf.Tape(values=True) as tape:
        for value in values:
            step(value)
    return tape


def read_back(tape):
    return [entry.args[0] for entry in loaded(saved(tape)).entries]


def recorded(values):
    """As `read_back`, and with which of a model's fields are set."""
    return [(e.args[0], sorted(e.args[0].model_fields_set)) for e in taped(values).entries]


class Chat(nn.Module):
    def __init__(self, window):
        self.window = window
        model = ScriptedModel(lambda messages: f"{LONG}on {messages[-1].text}")
        self.agent = Agent(model, instructions=lambda prompt: f"Now answer {prompt}.")

    def forward(self, turns):
        conversation = Conversation()
        for turn in range(turns):
            self.agent(f"question {turn}", conversation=conversation)
            del conversation.messages[: -self.window]
        return conversation.to_json()


@pytest.mark.parametrize("window", [1000, 50], ids=["whole history", "sliding window"])
def test_the_file_of_a_conversation_grows_with_its_turns_and_replays(window):
    def size(turns):
        with mf.Tape(values=True) as tape:
            history = Chat(window)(turns)
        with file_of(tape) as path:
            again, size = mf.Tape.load(path), path.stat().st_size
        assert again.replay(Chat(window), types=[Conversation]) == history
        assert len(saved(again)) == len(saved(tape))
        assert len(json.dumps(saved(again))) == len(json.dumps(saved(tape)))
        return size

    assert size(60) < 14 * size(6)


def test_a_text_is_written_once_wherever_it_stands():
    tape = taped([LONG, [LONG, 1], {"text": "word " * 40}, (2, {3: LONG})])
    assert json.dumps(saved(tape)).count(LONG) == 1
    assert read_back(tape) == [LONG, [LONG, 1], {"text": LONG}, (2, {3: LONG})]


def test_values_that_only_compare_equal_stay_apart():
    values = [[LONG, n] for n in (1, 1.0, True, 0.0, -0.0)]
    values += [{"a": LONG, "b": 1}, {"b": 1, "a": LONG}]
    assert repr(read_back(taped(values))) == repr(values)


def test_a_value_that_changes_between_calls_is_recorded_as_it_was_each_time():
    def changing():
        rows = [{"n": n, "text": LONG} for n in range(20)]
        yield rows
        rows[9]["n"] = "changed"
        yield rows

    before, after = read_back(taped(changing()))
    assert (before[9]["n"], after[9]["n"], before[10]) == (9, "changed", after[10])
    assert before[10] is not after[10]


@pytest.mark.parametrize(
    "change",
    [
        lambda message: message.extra.update(a=True),
        lambda message: message.extra.update(c=message.extra.pop("b")),
        lambda message: message.extra["b"][1].append(message.extra["b"][0].pop()),
        lambda message: message.content[0].update(text="other"),
        lambda message: message.tool_calls[0].extra.update(a=1),
        lambda message: vars(message).update(role="user"),
        lambda message: message.model_fields_set.add("tool_call_id"),
        lambda message: message.extra["b"][0].__setitem__(0, np.zeros(1)),
    ],
)
def test_a_frozen_message_that_changes_all_the_same_is_recorded_anew(change):
    calls, extra = (ToolCall(id="1", name="look"),), {"a": 1, "b": [[1], []]}
    message = Message(role="assistant", content=["text"], tool_calls=calls, extra=extra)

    def changing():
        yield from (message, message)
        change(message)
        yield message

    first, second, third = map(repr, recorded(changing()))
    assert first == second != third == repr(recorded([message])[0])


def test_a_frozen_model_that_holds_an_array_is_read_each_time():
    message = Message(role="user", extra={"a": np.zeros(1)})
    changing = (message for n in range(2) if message.extra["a"].fill(n) is None)
    assert [one.extra["a"].tolist() for one in read_back(taped(changing))] == [[0], [1]]


def test_known_messages_still_count_towards_a_values_limit():
    message = Message(role="user", content="x" * 2**20)
    few, many = read_back(taped([[message], [message] * 20]))
    assert (few[0].content, many.reason) == (message.content, "larger than 16 MiB")


def test_a_tape_keeps_no_message_alive():
    message = Message(role="user", tool_calls=(ToolCall(id="1", name="look"),))
    tape, inner = taped([message]), weakref.ref(message.tool_calls[0])
    del message
    assert (inner(), len(tape.entries)) == (None, 1)


def test_each_copy_is_redacted_by_its_own_name():
    text = f"{LONG}password=hunter2"
    assert read_back(taped([text, {"secret": text}, text])) == [
        f"{LONG}password=[redacted]",
        {"secret": "[redacted]"},
        f"{LONG}password=[redacted]",
    ]


def test_data_cannot_pass_for_a_reference():
    fields = {"$": "shared", "id": 1}
    plain, model, _ = read_back(taped([fields, Open(**fields), [LONG, LONG]]))
    assert (plain, model.fields) == (fields, fields)


def test_a_field_whose_name_is_an_enum_member_is_stored():
    name = enum.StrEnum("Name", ["size"]).size
    model = Open()
    setattr(model, name, LONG)
    assert [one.size for one in read_back(taped([model, model]))] == [LONG, LONG]


@pytest.mark.parametrize("seed", range(20))
def test_lists_that_are_edited_at_random_come_back(seed):
    choose = random.Random(seed)

    def item():
        made = [choose.randrange(3), LONG * choose.randrange(3), {"n": choose.randrange(3)}]
        return choose.choice([*made, choose.choice(values)[:12]])

    values = [[]]
    for _ in range(25):
        last = values[-1]
        start, end = sorted(choose.randint(0, len(last)) for _ in range(2))
        end = min(end, start + 4)
        values.append([*last[:start], *(item() for _ in range(5)), *last[end:]])
    assert read_back(taped(values)) == values


def with_values(*arguments):
    header, line = saved(taped([None]))
    lines = [
        line | {"id": n, "values": {"args": [a], "kwargs": []}} for n, a in enumerate(arguments)
    ]
    return [header | {"entries": len(lines)}, *lines]


def shared(number, **fields):
    return {"$": "shared", "id": number, **fields}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([shared(1)], "no line before it holds"),
        ([shared([], value=1)], "no line before it holds"),
        ([shared(1, value=[shared(1)])], "no line before it holds"),
        ([shared(1, value=[1]), [shared(1, slice=[0, 2])]], "a list before it lacks"),
        ([shared(1, value="ab"), [shared(1, slice=[0, 1])]], "a list before it lacks"),
        (
            [shared(0, value=0), *(shared(n + 1, value=[shared(n)] * 10) for n in range(20))],
            "limit of 64 MiB",
        ),
        (
            [shared(0, value=0), *(shared(n + 1, value=[shared(n)]) for n in range(300))],
            "nested deeper",
        ),
        (
            [shared(1, value=[0] * 100_000), [shared(1, slice=[0, 100_000])] * 10_000],
            "limit of 20,000,000 items",
        ),
    ],
)
def test_references_that_are_damaged_or_too_large_are_refused(arguments, cause):
    with pytest.raises(TapeError, match=rf"line \d+: .*{cause}"):
        loaded(with_values(*arguments))
