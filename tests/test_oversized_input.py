"""Input past a limit is refused by name, in a process that has 512 MiB of address space."""

import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from tests.support.servers import LoopbackServer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_AS")

MIB = 2**20
PROGRAM = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (512 * 2**20,) * 2)

import asyncio, pathlib
import msgflux as mf, msgflux.nn as nn
from msgflux.agents import ChatModel, Conversation, image_part
from msgflux.http import HTTP

def ask(url):
    asyncio.run(ChatModel("m", base_url=url, api_key="", max_retries=0).acall("Hi"))

async def listen(url):
    async with mf.astream(ChatModel("m", base_url=url, api_key=""), "Hi") as stream:
        async for _ in stream:
            pass

def save(value):
    module = nn.Linear(2, 2)
    module.register_buffer("blob", value)
    module.save(source)

source = sys.argv[1]
try:
    {}
except mf.MsgfluxError as error:
    print(error)
"""


def refusal(statement, source):
    threads = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MALLOC_ARENA_MAX"], "1")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(statement), source],
        cwd=Path(__file__).parents[1],
        env={**os.environ, **threads, "no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def sparse(path, start):
    with open(path, "wb") as file:
        file.write(start)
        file.truncate(3 * 10**9)
    return path


def header(size, **others):
    tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    text = json.dumps({"a": tensor, **others}).encode()
    return len(text).to_bytes(8, "little") + text


FILES = {
    "zeros": (b"", "not a safetensors file"),
    "torch": (b"PK\x03\x04\0\0\x08\x08", "torch.save"),
    "json": (b'{"data":{', "the format allows 100 MB"),
    "bad header": ((10**8).to_bytes(8, "little") + b"{", "not valid JSON"),
    "truncated": (header(4 * 10**9), "truncated: it has 3,000,000,000 bytes"),
    "too long": (header(8), "too long: it has 3,000,000,000 bytes"),
    "newer": (header(8, __metadata__={"msgflux.version": "2"}), "Upgrade"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_no_checkpoint(tmp_path, name):
    start, cause = FILES[name]
    assert cause in refusal("nn.Linear(2, 2).load(source)", sparse(tmp_path / "model", start))


@pytest.mark.parametrize(
    "value", ["bytes(200_000_000)", "'é' * 90_000_000", "[bytes(10**6)] * 999"]
)
def test_buffers_past_the_header(tmp_path, value):
    told = refusal(f"save({value})", tmp_path / "model")
    assert "over 100 MB" in told
    assert "The largest is blob" in told


@pytest.mark.parametrize(("start", "cause"), [(b"\x89PNG", "than 64 MiB"), (b"", "not a PNG")])
def test_an_image(tmp_path, start, cause):
    assert cause in refusal("image_part(pathlib.Path(source))", sparse(tmp_path / "image", start))


@pytest.mark.parametrize(
    "messages", ["%s", '[{"role": "user", "content": %s}]', '[{"role": "user", "tool_calls": %s}]']
)
def test_a_conversation_with_millions_of_faults(messages):
    template = f'{{"version": 1, "messages": {messages}}}'
    told = refusal("Conversation.from_json(source % ([1] * 3_000_000))", template)
    assert "cannot be read: messages.0" in told


LISTEN = "asyncio.run(listen(source))"
ANSWERS = {
    "body": ("HTTP(source)('GET', '/')", 200, b" ", 1024, "max_response_bytes"),
    "answer": ("ask(source)", 200, b" ", 1024, "over 268,435,456 bytes"),
    "error": ("ask(source)", 500, b"a ", 1024, "500 Internal Server Error"),
    "values": ("ask(source)", 200, b"[],", 90, "over 10,000,000 values"),
    "line": (LISTEN, 200, b"a", 1024, "event of over 32 MiB"),
    "event": (LISTEN, 200, b"data: 0123456789abcdef0123456789\n", 1024, "event of over 32 MiB"),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer(name):
    statement, status, unit, mebibytes, cause = ANSWERS[name]
    body = zlib.compress(unit * (MIB // len(unit)), wbits=31) * mebibytes
    with LoopbackServer() as server:
        server.handler = lambda exchange: exchange.reply(body, status, {"Content-Encoding": "gzip"})
        assert cause in refusal(statement, server.url)
