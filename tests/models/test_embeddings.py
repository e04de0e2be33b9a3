import base64

import numpy as np
import pytest

import msgflux as mf
from msgflux.agents import EmbeddingModel, ModelError, usage
from tests.support.model_server import answers, refuses

pytestmark = pytest.mark.anyio


def lengths(exchange):
    """Embeds each text as its length and a half, last text first."""
    texts, data = exchange.json["input"], []
    for index, text in enumerate(texts):
        vector = [len(text), 0.5]
        if exchange.json.get("encoding_format") == "base64":
            vector = base64.b64encode(np.array(vector, "<f4").tobytes()).decode()
        data.insert(0, {"index": index, "embedding": vector})
    exchange.reply({"data": data, "usage": {"prompt_tokens": len(texts)}})


@pytest.mark.parametrize("extra_body", [None, {"encoding_format": None}])
async def test_rows_follow_the_texts_across_batches_and_retries(provider, extra_body):
    provider.script(lengths, refuses(503), lengths)
    model = provider.model(EmbeddingModel, batch_size=2, extra_body=extra_body)
    with mf.Tape() as tape:
        vectors = await model.acall(["a", "bb", "ccc"])
    assert (vectors.dtype, vectors.tolist()) == (np.float32, [[1, 0.5], [2, 0.5], [3, 0.5]])
    assert [body["input"] for body in provider.bodies] == [["a", "bb"], ["ccc"], ["ccc"]]
    assert tape.entries[0].attributes["otel.name"] == "embeddings scripted"
    assert usage(tape).input_tokens == 3


async def test_one_text_none_and_other_things(provider):
    provider.script(lengths)
    model = provider.model(EmbeddingModel, dimensions=2)
    assert (await model.acall("four")).tolist() == [4, 0.5]
    assert (await model.acall([])).shape == (0, 2)
    with pytest.raises(mf.errors.UsageError, match="not NoneType"):
        await model.acall(["a", None])
    assert [body["dimensions"] for body in provider.bodies] == [2]


@pytest.mark.parametrize(
    ("second", "told"),
    [
        ([], "1 vectors for 2 texts"),
        ([{"index": 5, "embedding": [1]}], "indices"),
        ([{"index": 1, "embedding": [1, 2]}], "differ in length"),
        ([{"index": 1, "embedding": [None]}], "finite"),
        ([{"index": 1, "embedding": "?"}], "numbers"),
    ],
)
async def test_a_wrong_answer_is_refused(provider, second, told):
    provider.script(answers({"data": [{"index": 0, "embedding": [1]}, *second]}))
    with pytest.raises(ModelError, match=told):
        await provider.model(EmbeddingModel).acall(["a", "b"])


async def test_the_model_that_answered_is_noted_and_usage_may_be_absent(provider):
    provider.script(answers({"model": "scripted-2", "data": [{"embedding": [1]}]}))
    with mf.Tape() as tape:
        await provider.model(EmbeddingModel).acall("a")
    assert tape.entries[0].attributes["gen_ai.response.model"] == "scripted-2"
    assert usage(tape).total_tokens == 0


async def test_a_request_stays_within_openais_total_of_tokens(provider):
    provider.otherwise = lengths
    assert (await provider.model(EmbeddingModel).acall(["tide " * 4000] * 100)).shape == (100, 2)
    assert [len(body["input"]) for body in provider.bodies] == [15] * 6 + [10]


async def test_batches_are_measured_in_bytes_and_a_long_text_goes_alone(provider):
    provider.otherwise = lengths
    batches = [["too long"], ["é", "ab"], ["c"], ["😀"], ["\ud800"]]
    model = provider.model(EmbeddingModel, batch_bytes=4)
    await model.acall([text for batch in batches for text in batch])
    assert [body["input"] for body in provider.bodies] == batches


async def test_a_server_may_give_only_a_total_of_tokens(provider):
    provider.script(answers({"data": [{"embedding": [1]}], "usage": {"total_tokens": 4}}))
    with mf.Tape() as tape:
        await provider.model(EmbeddingModel).acall("a")
    assert usage(tape).input_tokens == 4
