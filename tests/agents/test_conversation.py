import copy
import pickle
import threading
from pathlib import Path

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, Conversation, Message
from msgflux.errors import ConversationError, UsageError
from msgflux.testing import ScriptedModel
from tests.support import until

SAMPLE = Path(__file__).parents[1] / "samples" / "conversation-v1.json"


def texts(messages):
    return [message.text for message in messages]


def test_a_run_goes_on_from_the_history_and_adds_all_but_the_instructions():
    model, conversation = ScriptedModel(["a", "b"]), Conversation()
    agent = Agent(model, instructions="Be brief.")
    agent("1", conversation=conversation)
    agent("2", conversation=conversation)
    assert texts(model.requests[1]["messages"]) == ["Be brief.", "1", "a", "2"]
    assert texts(conversation.messages) == ["1", "a", "2", "b"]
    assert Conversation().messages == []


def test_a_retried_run_is_added_once():
    conversation = Conversation()
    agent = nn.Retry(Agent(ScriptedModel([OSError(), "a"])), backoff=0)
    agent("1", conversation=conversation)
    assert texts(conversation.messages) == ["1", "a"]


@pytest.mark.anyio
async def test_an_overlapping_run_is_refused_but_a_copy_is_free():
    conversation, other = Conversation(), Agent(ScriptedModel(lambda messages: "b"))

    async def meanwhile(messages):
        for _ in range(2):  # a refusal does not free it
            with pytest.raises(ConversationError, match="Another run"):
                await other.acall("2", conversation=conversation)
        for twin in copy.deepcopy(conversation), pickle.loads(pickle.dumps(conversation)):
            assert await other.acall("2", conversation=twin) == "b"
        return "a"

    await Agent(ScriptedModel(meanwhile)).acall("1", conversation=conversation)
    assert texts(conversation.messages) == ["1", "a"]


@pytest.mark.anyio
async def test_an_abandoned_thread_adds_nothing():
    conversation, asked, go, ended = Conversation(), *(threading.Event() for _ in range(3))

    def slow(messages):
        asked.set()
        go.wait(20)
        return "late"

    def run():
        try:
            Agent(ScriptedModel(slow))("1", conversation=conversation)
        finally:
            ended.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(nn.Lambda(run).acall)
        await until(asked.is_set)
        tasks.cancel_scope.cancel()
    go.set()
    await until(ended.is_set)
    assert conversation.messages == []


def test_a_stored_tape_replays_from_the_history_as_it_was(tmp_path):
    conversation = Conversation.from_json(SAMPLE.read_bytes())
    with mf.Tape(values=True) as tape:
        Agent(ScriptedModel(["Soon."]))("When?", conversation=conversation)
    tape.save(tmp_path / "run.jsonl")
    assert mf.Tape.load(tmp_path / "run.jsonl").replay(Agent(ScriptedModel([]))) == "Soon."


def test_the_stored_sample_is_read_and_written_unchanged():
    conversation = Conversation.from_json(SAMPLE.read_text())
    assert conversation.messages[0].text == "Where is my parcel? 📦"
    assert conversation.messages[1].tool_calls[0].extra == {"signature": "abc"}
    assert conversation.to_json() == SAMPLE.read_text().strip()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved_is_read(encoding):
    text = SAMPLE.read_text()
    assert Conversation.from_json(text.encode(encoding)) == Conversation.from_json(f"\ufeff{text}")


@pytest.mark.parametrize("text", ["", "\u2028\n\x00", "half a pair: \ud83d"])
def test_any_text_survives(text):
    conversation = Conversation(messages=[Message(role="user", content=text)])
    assert Conversation.from_json(conversation.to_json()) == conversation


@pytest.mark.parametrize(
    ("data", "match"),
    [
        ('{"version": 2, "turns": []}', "version 2.*upgrade msgflux"),
        ('{"version": true, "messages": []}', "whole number"),
        ('{"messages": []}', '"version" and "messages"'),
        ('{"version": 1}', '"version" and "messages"'),
        ("[]", '"version" and "messages"'),
        ('{"version": 1, "messages": [{"role": "cat"}]}', r"messages\.0\.role"),
        ('{"version": 1, "mess', "not JSON"),
        (b"\xff\xff\xff", "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(data, match):
    with pytest.raises(ConversationError, match=match):
        Conversation.from_json(data)


def test_a_list_is_no_conversation():
    with pytest.raises(UsageError, match=r"Conversation\(messages="):
        Agent(ScriptedModel([]))("1", conversation=[])
