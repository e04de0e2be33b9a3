"""Large folders of flight recordings, made quickly from one real recording."""

import gzip
import random
import time
from pathlib import Path

import msgflux as mf
from msgflux.agents import Agent
from msgflux.observe import FlightRecorder
from msgflux.testing import ScriptedModel

WORDS = ("card", "transfer", "refund", "account", "payment", "pending", "blocked", "fee", "late")
RARE = "zanzibar"  # only the middle request has it


def desk() -> Agent[str]:
    return Agent(ScriptedModel(lambda messages: "We will look into it."), instructions="Be brief.")


def fill(folder: Path, count: int) -> Path:
    """Requests `r0` and up, a second apart, each with the word `ticket` and a dozen others."""
    recorder = FlightRecorder(folder, sample=1, values=True)
    with mf.ExecutionContext(hooks=[recorder], metadata={"request_id": "@ID"}):
        desk()("@TEXT")
    recorder.close()
    [file] = folder.iterdir()
    tape, template = mf.Tape.load(file), gzip.decompress(file.read_bytes()).decode()
    file.unlink()
    rng, now = random.Random(0), tape.entries[0].start_ns // 10**9
    for number in range(count):
        words = ["ticket", *rng.choices(WORDS, k=12), *[RARE] * (number == count // 2)]
        second, tape_id = now - count + number, f"{rng.getrandbits(128):032x}"
        text = template.replace("@ID", f"r{number}").replace("@TEXT", " ".join(words))
        text = text.replace(tape.id, tape_id).replace(f'_ns":{now}', f'_ns":{second}')
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(second))
        name = f"{stamp}.000000000Z-{tape_id}-00000000.jsonl.gz"
        (folder / name).write_bytes(gzip.compress(text.encode(), 1))
    return folder
