"""`mf.metadata` and `mf.dependency`."""

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent
from msgflux.errors import ReplayMismatch, UsageError
from msgflux.testing import ScriptedModel
from tests.support.effects import App, Service, reloaded


class Database:
    def __init__(self, name):
        self.name = name


class Replica(Database):
    pass


def test_metadata_is_read_only_and_adds_up():
    assert mf.metadata() == {}
    with mf.ExecutionContext(metadata={"a": 1, "b": 1}), mf.ExecutionContext(metadata={"b": 2}):
        assert mf.metadata() == {"a": 1, "b": 2}
        with pytest.raises(TypeError):
            mf.metadata()["a"] = 2


def test_each_call_is_replayed_for_the_user_that_it_was_made_for(tmp_path):
    whose = nn.Sequential(lambda: dict(mf.metadata()))
    users = [{"user": "u1", "admin": True}, {"user": "u2"}, {}]
    with mf.Tape(values=True) as tape:
        for user in users:
            with mf.ExecutionContext(metadata=user):
                whose()
    tape = reloaded(tape, tmp_path)
    for path in ("", "0"):
        assert [tape.replay(whose, entry=entry) for entry in tape.find(path)] == users


def test_a_resume_takes_a_secret_in_the_metadata_from_its_own_context(record):
    app = App(lambda self: len(self.ship((mf.metadata()["user"], mf.metadata()["token"]))))
    app.ship = Service()
    with mf.ExecutionContext(metadata={"user": "u1", "token": "old"}):
        tape = record(App(lambda self: 1 / 0, ship=app.ship), fails=ZeroDivisionError)
    with pytest.raises(ReplayMismatch, match="metadata's 'token'"):
        tape.resume(app)
    with mf.ExecutionContext(metadata={"user": "operator", "token": "new"}):
        tape.resume(app)
    assert app.ship.calls == [("u1", "new")]


def test_a_replay_has_the_recorded_metadata_alone_or_stops(record):
    read = App(lambda self: mf.metadata().get(self.key), key="user")
    with mf.ExecutionContext(metadata={"user": "u1", "token": "t", "db": Database("main")}):
        tape = record(read)
    for read.key, expected in [("user", "u1"), ("admin", None), ("token", "new")]:
        with mf.ExecutionContext(metadata={"user": "operator", "admin": True, "token": "new"}):
            assert tape.replay(read) == expected
    for read.key in ("token", "db"):
        with pytest.raises(ReplayMismatch, match=f"metadata's '{read.key}'"):
            tape.replay(read)
    read.body = lambda self: (mf.metadata() | {"user": "u2"})["user"]
    with mf.ExecutionContext(metadata={"db": None}):
        assert tape.replay(read) == "u2"


def test_the_innermost_dependency_of_a_class_is_found():
    with mf.ExecutionContext(deps=[Database("main"), "other"]):
        with mf.ExecutionContext(deps=[Replica("copy")]):
            assert (mf.dependency(Database).name, mf.dependency(str)) == ("copy", "other")
        with pytest.raises(UsageError, match=r"No Replica .*deps=\["):
            mf.dependency(Replica)
    with pytest.raises(UsageError, match="takes a list"):
        mf.ExecutionContext(deps=Database("main"))


def test_tools_hooks_and_instructions_get_dependencies_that_no_tape_holds(tmp_path):
    def look(order: str) -> int:
        return len(mf.dependency(Database).name)

    model = ScriptedModel([ScriptedModel.tool_call("look", order="A7"), lambda m: m[-1].text])
    agent = Agent(model, tools=[look], instructions=lambda: mf.dependency(Database).name[:2])
    agent.register_forward_hook(lambda *given: given[-1] + mf.dependency(Database).name[0])
    with mf.ExecutionContext(deps=[Database("postgres")]), mf.Tape(values=True) as tape:
        assert agent("Where is A7?") == "8p"
    tape.save(tmp_path / "run.jsonl")
    assert model.requests[0]["messages"][0].text == "po"
    assert "postgres" not in (tmp_path / "run.jsonl").read_text()


def test_a_compiled_function_does_not_keep_one_requests_metadata():
    scale = mf.compile(lambda x: x * mf.metadata()["factor"])
    for factor in (2, 3):
        with mf.ExecutionContext(metadata={"factor": factor}):
            assert scale(mf.tensor(1.0)).item() == factor
