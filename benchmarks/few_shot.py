"""Whether a `Prompt`'s examples help a small model to route BANKING77's tickets.

An agent with no examples serves 10 training tickets of each of the 77 categories and 200 test
tickets, under a `FlightRecorder`. Every request gets PolyAI's label as feedback. The 770 become
examples, and `evaluate` tries them on the 200, against the recorded answers. The instructions list
the categories, a grammar allows no other answer, and the temperature is 0.

Start `scripts/llm/serve`, and set `BANKING77_DIR` to a folder with the data set's `train.csv` and
`test.csv`. `FEW_SHOT_PORT` is the server's port, if that is not 18080. If `FEW_SHOT_TAPES` names a
folder, the tapes stay there, and a later run records only those that are missing.
"""

import json
import math
import os
import random
import statistics
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx
import numpy as np
from tqdm import tqdm

import msgflux as mf
from benchmarks import Row
from msgflux.agents import Agent, ChatModel, Message, Prompt, Reply
from msgflux.evals import evaluate
from msgflux.observe import FlightRecorder, TapeStore

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from tickets import Ticket, read_splits

PER_CATEGORY, HELD_OUT = 10, 200


def choose(folder: Path) -> dict[str, list[Ticket]]:
    """The tickets to learn from and those to evaluate on, which share no text."""
    train, test = read_splits(folder / "train.csv", folder / "test.csv")
    rng, learn = random.Random(0), []
    for category in sorted({ticket.category for ticket in train}):
        learn += rng.sample([one for one in train if one.category == category], PER_CATEGORY)
    rng.shuffle(learn)
    seen = {ticket.text.lower() for ticket in learn}
    unseen = [ticket for ticket in test if ticket.text.lower() not in seen]
    return {"learn": learn, "evaluate": rng.sample(unseen, HELD_OUT)}


def instructions(categories: Sequence[str]) -> str:
    return (
        "You route the messages of a bank's customers. Answer with the one category that fits the "
        f"message best. The categories are: {', '.join(categories)}."
    )


def small_model(server: str, categories: Sequence[str]) -> ChatModel:
    grammar = f"root ::= {' | '.join(map(json.dumps, categories))}"
    return ChatModel(
        "smol", base_url=f"{server}/v1", temperature=0, extra_body={"grammar": grammar}
    )


def record(agent: Agent, tickets: dict[str, list[Ticket]], folder: str) -> None:
    """Serve the tickets that have no tape yet, and give each its label as feedback."""
    recorder, store = FlightRecorder(folder, sample=1, values=True), TapeStore(folder)
    done = {tape.metadata["request_id"] for tape in store.find(has_feedback=True)}
    for part, some in tickets.items():
        for number, ticket in enumerate(tqdm(some, desc=f"recording to {part}", disable=None)):
            if (request_id := f"{part}-{number}") not in done:
                store.add_feedback({"request_id": request_id}, expected=ticket.category)
                metadata = {"request_id": request_id, "part": part}
                with mf.ExecutionContext(hooks=[recorder], metadata=metadata):
                    agent(ticket.text)
    recorder.close()


def random_vectors(texts: list[str]) -> list[np.ndarray]:
    """With these, the nearest examples are a random choice, and another one for each text."""
    return [np.random.default_rng(zlib.crc32(text.encode())).normal(size=64) for text in texts]


def copy_nearest(messages: list[Message], **options: object) -> Reply:
    """Stands in for the model, and gives the answer of the last example."""
    label = json.loads(messages[0].text.rpartition("Answer: ")[2])
    return Reply(message=Message(role="assistant", content=label))


def is_right(output: str, tape: mf.Tape) -> bool:
    return output == tape.feedback["expected"]


def accuracy(scores: Sequence[float]) -> str:
    """The mean, with Wilson's 95% interval."""
    n, mean, z = len(scores), statistics.fmean(scores), 1.96
    middle = (mean + z**2 / (2 * n)) / (1 + z**2 / n)
    reach = z * math.sqrt(mean * (1 - mean) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    return f"{mean:.3f} ({max(middle - reach, 0):.3f} to {middle + reach:.3f})"


def difference(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The mean of the paired differences, with its normal 95% interval."""
    gaps = np.subtract(ours, theirs)
    mean, reach = gaps.mean(), 1.96 * gaps.std(ddof=1) / math.sqrt(len(gaps))
    return f"{mean:+.3f} ({mean - reach:+.3f} to {mean + reach:+.3f})"


def experiment(server: str, tickets: dict[str, list[Ticket]], folder: str) -> Iterator[Row]:
    categories = sorted({ticket.category for ticket in tickets["learn"]})
    model, text = small_model(server, categories), instructions(categories)
    record(Agent(model, instructions=Prompt(text)), tickets, folder)

    store = TapeStore(folder)
    learn = store.find(where={"part": "learn"}, has_feedback=True)
    examples = [(tape.entries[0].args[0], tape.feedback["expected"]) for tape in learn]
    assert sorted(examples) == sorted(tickets["learn"])
    agents = {
        "no examples": (model, Prompt(text), []),
        "nearest label alone": (copy_nearest, Prompt(text), examples),
        "nearest examples": (model, Prompt(text), examples),
        "random examples": (model, Prompt(text, embed=random_vectors), examples),
    }
    scores = {}
    for name, (answerer, prompt, pairs) in agents.items():
        prompt.add_examples(pairs)
        tapes = store.find(where={"part": "evaluate"})
        live = ["*.model"] if answerer is model and pairs else []
        # One at a time, so that the server keeps the instructions in its cache.
        report = evaluate(Agent(answerer, instructions=prompt), tapes, is_right, live=live, limit=1)
        assert len(report.cases) == len(tickets["evaluate"])
        assert not any(case.stop or case.error for case in report.cases), report
        assert report.live_calls == len(report.cases) * len(live)
        scores[name] = [case.score for case in report.cases]
        print(f"### {name}: {accuracy(scores[name])}\n\n{report}\n", flush=True)

    ours = scores.pop("nearest examples")
    for name, theirs in scores.items():
        print(f"nearest examples against {name}: {difference(ours, theirs)}", flush=True)
        work = f"routing {len(ours)} tickets with the nearest examples"
        yield Row(work, name, ours.count(0), theirs.count(0), unit="wrong")


def rows() -> Iterator[Row]:
    data = os.environ.get("BANKING77_DIR")
    if not (data and Path(data, "train.csv").is_file()):
        sys.exit("few_shot: set BANKING77_DIR to a folder with BANKING77's train.csv and test.csv")
    server = f"http://127.0.0.1:{os.environ.get('FEW_SHOT_PORT', '18080')}"
    try:
        httpx.get(f"{server}/health", trust_env=False).raise_for_status()
    except httpx.HTTPError:
        sys.exit(f"few_shot: no model is ready at {server}; start scripts/llm/serve")
    with tempfile.TemporaryDirectory() as scratch:
        yield from experiment(server, choose(Path(data)), os.environ.get("FEW_SHOT_TAPES", scratch))
