"""A replay goes by a call's key and decisions, which attributes and redaction cannot disturb."""

import json

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from tests.support.steps import Hang, fail

pytestmark = pytest.mark.anyio

EMAILS = mf.Redactor(patterns=[r"\w+@\w+"])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.jsonl"


async def through(file, module, *args, **options):
    with mf.Tape(values=True, **options) as tape:
        try:
            outcome = await module.acall(*args)
        except Exception as error:
            outcome = error
    tape.save(file)
    return mf.Tape.load(file), outcome


def outside(function):
    return nn.Lambda(function, external=True)


async def test_branches_with_redacted_names_keep_their_own_answers(file):
    def pipeline(first, second):
        return (
            nn.Parallel({"ann@home": outside(first), "bob@home": outside(second)})
            >> dict.values
            >> list
        )

    tape, outcome = await through(file, pipeline(lambda: 1, lambda: 2), redact=EMAILS)
    assert "@home" not in file.read_text()
    assert await tape.areplay(pipeline(fail(KeyError), fail(KeyError))) == outcome == [1, 2]


async def test_the_failed_branch_is_known_though_its_name_is_redacted(file):
    pipeline = nn.Parallel(
        {"ann@home": outside(Hang().aforward), "bob@home": outside(fail(KeyError))}
    )
    tape, _ = await through(file, pipeline, redact=EMAILS)
    assert "@home" not in file.read_text()
    tape.save(file)  # a second trip must not make a digest of the digest
    with mf.Tape() as again, pytest.raises(KeyError):
        await mf.Tape.load(file).areplay(pipeline)
    assert [entry.path for entry in again.entries] == ["", "bob@home"]


async def test_decisions_and_items_survive_a_redactor_that_hides_their_attributes(file):
    async def slow(x):
        await anyio.sleep(0.05)
        return "slow"

    def pipeline():
        numbers = iter(range(9))
        return nn.Map(nn.Race(slow, outside(lambda x: next(numbers))), 1)

    hiding = mf.Redactor(keys=["flow.winner", "flow.item", "flow.branch"])
    tape, outcome = await through(file, pipeline(), "aaa", redact=hiding)
    assert tape.find("step")[0].attributes == {
        "flow.item": "[redacted]",
        "flow.winner": "[redacted]",
    }
    with mf.Tape() as again:
        assert await tape.areplay(pipeline()) == outcome == [0, 1, 2]
    assert again.find("step.0") == []


async def test_a_users_attributes_decide_nothing(file):
    def misleads(module, args, kwargs, output):
        mf.annotate(**{"flow.expired": True, "flow.item": 7, "flow.batch_size": 2})

    pipeline = nn.Sequential(step := nn.Timeout(nn.Sequential(outside(str.upper)), 60))
    step.register_forward_hook(misleads)
    tape, _ = await through(file, pipeline, "a")
    step.step.append(lambda text: text + "!")
    assert await tape.areplay(pipeline) == "A!"


async def test_a_wrapper_that_is_marked_external_is_answered(file):
    numbers = iter(range(9))
    pipeline = nn.Sequential(retry := nn.Retry(lambda: next(numbers)))
    retry.external = True
    tape, outcome = await through(file, pipeline)
    assert await tape.areplay(pipeline) == outcome == 0


async def test_a_replay_inside_a_watched_module_goes_by_its_own_tree(file):
    class Evaluator(nn.Module):
        def __init__(self):
            self.first_name = shared
            self.pipeline = pipeline

        async def aforward(self):
            return await tape.areplay(self.pipeline)

    numbers = iter(range(9))
    pipeline = nn.Sequential(shared := outside(lambda: next(numbers)))
    tape, outcome = await through(file, pipeline)
    with mf.Tape() as outer:
        assert await Evaluator().acall() == outcome == 0
    assert [entry.path for entry in outer.entries] == ["", "pipeline", "first_name"]


async def test_a_replay_inside_a_replay_goes_by_its_own_tape(file):
    async def replays():
        return await inner_tape.areplay(inner), await own.acall()

    numbers = iter(range(9))
    inner, own = nn.Sequential(outside(lambda: next(numbers))), outside(lambda: next(numbers))
    inner_tape, _ = await through(file, inner)
    tape, outcome = await through(file, nn.Lambda(replays))
    assert await tape.areplay(nn.Lambda(replays)) == outcome == (0, 1)


async def test_the_formula_of_keys_is_the_one_that_files_hold(file):
    await through(file, nn.Map(nn.Retry(outside(abs))), [1])
    lines = [json.loads(line) for line in file.read_text().splitlines()[1:]]
    assert [(line["key"], line.get("decisions")) for line in lines] == [
        ("4fdc2fc4e55284fd91d6d0e95aeeeeff", None),
        ("10e9509baad1b3f2e446c8574a123ec3", {"attempts": 1}),
        ("b3182ae660c7cfda6de8695e6cfc374d", None),
    ]


async def test_an_outermost_override_is_not_applied_to_its_arguments_twice(file):
    class Changes(nn.Sequential):
        async def acall(self, x):
            return await super().acall(x + self.shift) * 10

    pipeline = Changes(outside(abs))
    pipeline.shift = 0
    tape, outcome = await through(file, pipeline, 1)
    assert await tape.areplay(pipeline) == outcome == 10
    pipeline.shift = 1
    tape, _ = await through(file, pipeline, 1)
    with pytest.raises(mf.errors.TapeError, match=r"changes its arguments.*pre-hook"):
        await tape.areplay(pipeline)
