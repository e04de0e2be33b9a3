"""An agent returns, and remembers, only an answer that is whole and was accepted."""

import threading

import anyio
import pytest
from pydantic import BaseModel

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, Conversation, Message, OutputError, Reply
from msgflux.errors import ConversationError
from msgflux.testing import ScriptedModel
from tests.support import until


class Customer(BaseModel):
    name: str


def texts(conversation):
    return [message.text for message in conversation.messages]


def reject(*_):
    raise ValueError("rejected")


@pytest.mark.parametrize("kind", [str, Customer])
@pytest.mark.parametrize(
    ("text", "reason", "told"),
    [
        ("Send us the invoice and", "length", "cut off.*Raise its max_tokens"),
        ("", "length", "cut off.*reasoning"),
        ("First, take", "content_filter", "declined"),
        (" \n", "stop", "empty answer"),
        (None, "stop", "empty answer"),
    ],
)
def test_an_answer_that_is_cut_off_or_empty_raises_with_what_there_was(text, reason, told, kind):
    reply = Reply(message=Message(role="assistant", content=text), finish_reason=reason)
    conversation = Conversation()
    with pytest.raises(OutputError, match=told) as caught:
        Agent(ScriptedModel([reply]), output_type=kind)("Go.", conversation=conversation)
    assert caught.value.partial == (text or "")
    assert conversation.messages == []


@pytest.mark.parametrize(
    "wrapping",
    [
        '<think>Not {"name": "Bob"}.</think>\n%s',
        "Easy.\n</think>%s",
        "```json\n%s",
        "<think></think>```JSON\n%s\n```",
        "%s",
    ],
)
def test_typed_output_is_read_from_its_usual_wrappings(wrapping):
    model = ScriptedModel([wrapping % '{"name": "</think>```"}'])
    assert Agent(model, output_type=Customer)("Who?").name == "</think>```"


@pytest.mark.parametrize("watched", [False, True])
def test_a_conversation_takes_only_what_the_hooks_accept(watched):
    agent, conversation, seen = Agent(ScriptedModel(["a", "forbidden", "b"])), Conversation(), []
    agent.register_forward_hook(lambda *_: seen.append(texts(conversation)))
    with mf.ExecutionContext(hooks=[mf.ForwardHooks()] * watched):
        agent("1", conversation=conversation)
        with agent.register_forward_hook(reject), pytest.raises(ValueError, match="rejected"):
            agent("2", conversation=conversation)
        agent("3", conversation=conversation)
    assert seen == [[], ["1", "a"], ["1", "a"]]
    assert texts(conversation) == ["1", "a", "3", "b"]


@pytest.mark.parametrize(
    ("kind", "said", "change", "kept"),
    [
        (str, "Call 555.", lambda text: "Call us.", "Call us."),
        (str, "Call 555.", len, "Call 555."),
        (Customer, '{"name": "Ann"}', lambda c: setattr(c, "name", "A."), '{"name":"A."}'),
        (Customer, '{"name": "Ann"}', lambda c: c.model_copy(), '{"name": "Ann"}'),
        (Customer, '{"name": "Ann"}', lambda c: c.name, '{"name": "Ann"}'),
        (list[int], '{"value": [2, 1]}', sorted, '{"value":[1,2]}'),
    ],
)
def test_an_answer_that_a_hook_changes_is_remembered_as_changed(kind, said, change, kept):
    agent, conversation = Agent(ScriptedModel([said]), output_type=kind), Conversation()
    agent.register_forward_hook(lambda module, args, kwargs, output: change(output))
    agent("1", conversation=conversation)
    assert texts(conversation) == ["1", kept]


def test_a_subclass_finds_its_own_runs_in_the_history_whatever_hooks_there_are():
    class Twice(Agent):
        def forward(self, prompt):
            super().forward(prompt, conversation=self.history)
            return super().forward("|".join(texts(self.history)), conversation=self.history)

    agent = Twice(ScriptedModel(["a", "b"] * 2))
    agent.history = Conversation()
    with agent.register_forward_hook(reject), pytest.raises(ValueError, match="rejected"):
        agent("1")
    agent.register_forward_hook(lambda module, args, kwargs, output: output.upper())
    agent("1")
    assert texts(agent.history) == ["1", "a", "1|a", "B"]


@pytest.mark.anyio
async def test_no_other_run_comes_between_while_a_hook_judges_and_a_cancellation_frees_it():
    agent, conversation, judging = Agent(ScriptedModel(["a"])), Conversation(), anyio.Event()
    other = Agent(ScriptedModel(["b"]))

    async def judge(*_):
        judging.set()
        await anyio.sleep_forever()

    agent.register_forward_hook(judge)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: agent.acall("1", conversation=conversation))
        await judging.wait()
        with pytest.raises(ConversationError, match="Another run"):
            await other.acall("2", conversation=conversation)
        tasks.cancel_scope.cancel()
    await other.acall("2", conversation=conversation)
    assert texts(conversation) == ["2", "b"]


@pytest.mark.anyio
async def test_a_thread_that_is_abandoned_in_a_hook_adds_nothing():
    agent, conversation = Agent(ScriptedModel(["late"])), Conversation()
    judging, go, ended = (threading.Event() for _ in range(3))
    agent.register_forward_hook(lambda *_: judging.set() or (go.wait(20) and None))
    agent.register_forward_error_hook(lambda *_: ended.set())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(nn.Lambda(lambda: agent("1", conversation=conversation)).acall)
        await until(judging.is_set)
        tasks.cancel_scope.cancel()
    go.set()
    await until(ended.is_set)
    assert conversation.messages == []


@pytest.mark.parametrize("calls", [1, 2])
def test_a_tool_runs_in_a_worker_thread_however_many_the_model_asks_for(calls):
    threads = []

    def look() -> str:
        threads.append(threading.current_thread())
        return "ok"

    Agent(ScriptedModel([[ScriptedModel.tool_call("look")] * calls, "Done."]), tools=[look])("Go.")
    assert len(threads) == calls
    assert threading.current_thread() not in threads


def test_tool_calls_that_a_filter_stopped_do_not_run():
    def purge(only: str = "") -> None:
        pytest.fail("It ran without the arguments that were withheld.")

    asks = Message(role="assistant", tool_calls=[ScriptedModel.tool_call("purge")])
    model = ScriptedModel([Reply(message=asks, finish_reason="content_filter"), "Done."])
    with pytest.raises(OutputError, match="declined"):
        Agent(model, tools=[purge])("Go.")
