import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import anyio
import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from embedder import Embedder, EmbedderError
from hybrid import HybridRouter, embed_all
from msgflux.errors import ReplayMismatch
from tests.examples.command import accuracy, banking77, run_triage
from tests.support import require
from triage import Router

ROOT = Path(__file__).parents[2]
WORDS = ["[UNK]", "card", "lost", "refund", "late"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 6)).astype(np.float32)
TEXTS = ["lost card late", "refund", "late refund", "card"]
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def expected(*texts):
    means = np.array([TABLE[[WORDS.index(word) for word in t.split()]].mean(0) for t in texts])
    return pytest.approx(means / np.linalg.norm(means, axis=1, keepdims=True), abs=1e-6)


def write_network(path, inputs, dtype, pooled):
    """Each token's vector is its row of TABLE. The pooled output is the first token's."""
    from onnx import helper, numpy_helper, save

    def declare(name, dtype, *shape):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, ["batch", *shape])

    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["hidden"])]
    constants = [numpy_helper.from_array(TABLE, "table")]
    outputs = [declare("hidden", "float32", "tokens", 6)]
    if pooled:
        nodes += [helper.make_node("Gather", ["hidden", "first"], ["sentence_embedding"], axis=1)]
        constants += [numpy_helper.from_array(np.array(0), "first")]
        outputs += [declare("sentence_embedding", "float32", 6)]
    declared = [declare(name, dtype, "tokens") for name in inputs]
    graph = helper.make_graph(nodes, "tiny", declared, outputs, constants)
    path.parent.mkdir(exist_ok=True)
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


@pytest.fixture
def packages():
    for name in ("huggingface_hub", "onnx", "onnxruntime", "tokenizers"):
        require(find_spec(name), f"install the `slow` group, for {name}")


@pytest.fixture
def export(packages, tmp_path):
    """Writes a tiny encoder, and gives its folder."""
    from tokenizers import Tokenizer, Truncation, models, pre_tokenizers

    def export(file="onnx/model.onnx", inputs=INPUTS, dtype="int64", pooled=False, cut=None):
        folder = tmp_path / "tiny"
        folder.mkdir()
        write_network(folder / file, inputs, dtype, pooled)
        vocabulary = {word: i for i, word in enumerate(WORDS)}
        tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.truncation = cut and Truncation(cut)
        tokenizer.save(folder / "tokenizer.json")
        return str(folder)

    return export


def hybrid(folder):
    mf.manual_seed(0)
    return HybridRouter(Router("abc", buckets=64, width=4), Embedder(folder), 6).eval()


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", [{}, {"file": "model.onnx"}, {"inputs": INPUTS[:2]}, {"dtype": "int32"}], ids=str
)
def test_a_vector_is_the_mean_of_its_own_tokens(export, form):
    assert Embedder(export(**form))(TEXTS) == expected(*TEXTS)


@pytest.mark.slow
def test_a_model_that_pools_for_itself_is_believed(export):
    assert Embedder(export(pooled=True))(["lost card", "refund"]) == expected("lost", "refund")


@pytest.mark.slow
@pytest.mark.parametrize(("cut", "kept"), [(None, 256), (8192, 256), (2, 2)])
def test_a_long_text_is_cut_to_the_limit(export, cut, kept):
    words = ["lost", "card"] * 100 + ["refund"] * 9999
    assert Embedder(export(cut=cut))([" ".join(words)]) == expected(" ".join(words[:kept]))


@pytest.mark.slow
def test_many_texts_keep_their_order(export):
    texts = TEXTS * 20
    assert embed_all(Embedder(export()), texts, progress=False) == expected(*texts)


@pytest.mark.slow
@pytest.mark.anyio
async def test_concurrent_requests_share_one_run(export):
    router = hybrid(export())
    alone = [(await router.acall([text])).value() for text in TEXTS]
    batch, runs = router.embed.step, []
    batch.max_size, batch.max_wait = len(TEXTS), 60  # so that the clock decides nothing
    batch.step.register_forward_pre_hook(lambda module, args, kwargs: runs.append(args[0]))
    with anyio.fail_after(20):
        together = await nn.Map(router).acall([[text] for text in TEXTS])
    assert [sorted(run) for run in runs] == [sorted(TEXTS)]
    np.testing.assert_allclose([logits.value() for logits in together], alone, atol=1e-6)


@pytest.mark.slow
def test_a_request_replays_without_the_encoder_but_not_with_another(export, tmp_path):
    folder = export()
    with mf.Tape(values=True) as tape:
        logits = hybrid(folder)(["lost card"])
    tape.save(tmp_path / "tape.jsonl")
    shutil.rmtree(folder)

    tape = mf.Tape.load(tmp_path / "tape.jsonl")
    np.testing.assert_array_equal(tape.replay(hybrid(folder)).value(), logits.value())
    with pytest.raises(ReplayMismatch, match="settings"):
        tape.replay(hybrid(f"{folder}-2"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("onnx/model.onnx", None, "no onnx/model.onnx or model.onnx; .*ONNX export"),
        ("onnx/model.onnx", "a Git LFS pointer", "model.onnx does not load .*download it again"),
        ("tokenizer.json", None, "no tokenizer.json; add the file"),
        ("tokenizer.json", "{", "tokenizer.json does not load .*download it again"),
    ],
)
def test_a_missing_or_broken_file_is_named(export, file, content, message):
    folder = export()
    Path(folder, file).unlink()
    if content:
        Path(folder, file).write_text(content)
    with pytest.raises(EmbedderError, match=f"(?s)tiny': .*{message}"):
        Embedder(folder)(TEXTS)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [INPUTS[:1], (*INPUTS, "pixel_values")])
def test_a_model_with_other_inputs_is_refused(export, inputs):
    with pytest.raises(EmbedderError, match=rf"it takes .*'{inputs[-1]}'\]; choose a model"):
        Embedder(export(inputs=inputs))(TEXTS)


@pytest.mark.slow
def test_the_tokenizer_of_another_model_is_refused(export):
    path = Path(export(), "tokenizer.json")
    spec = json.loads(path.read_text())
    spec["model"]["vocab"]["stolen"] = len(WORDS)
    path.write_text(json.dumps(spec))
    with pytest.raises(EmbedderError, match=r"(?s)it does not run .*its own tokenizer\.json"):
        Embedder(str(path.parent))(["stolen card"])


@pytest.mark.slow
def test_the_command_trains_and_serves_with_a_folder(export, tmp_path):
    path = tmp_path / "tickets.csv"
    path.write_text("text,category\nlost card,cards\nlate refund,refunds\n")
    result = run_triage("--train", path, "--test", path, "--embedder", export())
    assert accuracy(result) == 1
    assert "Batch(str) → float32[6]" in result.stdout


@pytest.mark.slow
def test_the_command_reports_a_bad_folder_before_it_trains(packages, tmp_path):
    result = run_triage("--embedder", tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"error: cannot use the embedder '{tmp_path}': it has no onnx")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_banking77_accuracy_with_minilm(packages):
    train_file, test_file = banking77()
    result = run_triage(
        "--train", train_file, "--test", test_file, "--embedder", "Xenova/all-MiniLM-L6-v2"
    )
    assert accuracy(result) >= 0.937
    assert "served 3080 tickets" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["someone/absent", "./absent/folder", ""])
def test_a_wrong_name_or_folder_is_refused(packages, name, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(EmbedderError, match=r"not a folder, and Hugging Face .* give a folder"):
        Embedder(name)(TEXTS)


def test_a_missing_package_is_named_with_the_fix(monkeypatch):
    monkeypatch.delitem(sys.modules, "onnx_encoder", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(EmbedderError, match=r"onnxruntime.*pip install --group embedder"):
        Embedder("any")(TEXTS)


@pytest.mark.parametrize(
    ("package", "variable"),
    [("onnxruntime", "ORT_DISABLE_TELEMETRY"), ("huggingface_hub", "HF_HUB_DISABLE_TELEMETRY")],
)
def test_telemetry_is_off_before_the_import(tmp_path, package, variable):
    (tmp_path / "onnxruntime.py").touch()
    spy = f"import os\nprint(os.environ[{variable!r}])\nraise SystemExit"
    (tmp_path / f"{package}.py").write_text(spy)
    env = os.environ | {variable: "0", "PYTHONPATH": str(ROOT / "examples")}
    command = [sys.executable, "-c", "import onnx_encoder"]
    assert subprocess.check_output(command, cwd=tmp_path, env=env, text=True) == "1\n"


@pytest.mark.parametrize(
    ("args", "groups"),
    [
        ([], ""),
        (["--train", "embedder.csv"], ""),
        (["--seed", "1", "--embedder", "a/b"], "embedder"),
        (["--embedder=a/b"], "embedder"),
    ],
)
def test_the_demo_installs_the_packages_only_when_asked(tmp_path, args, groups):
    demo = shutil.copy(ROOT / "scripts" / "demo", tmp_path)
    (tmp_path / "environment").write_text('prepare() { echo "$*"; exit; }')
    assert subprocess.check_output(["bash", demo, *args], text=True) == f"{groups}\n"
