"""Find a sentence encoder's files, and run it on ONNX Runtime."""

import json
import os
from pathlib import Path

# ONNX Runtime reports to Microsoft by default, and only this stops the event sent as it starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

onnxruntime.disable_telemetry_events()  # for the Windows builds that ignore the variable

EXAMPLE = "such as Xenova/all-MiniLM-L6-v2"
FILES = ["tokenizer.json", "tokenizer_config.json", "onnx/model.onnx*", "model.onnx*"]
# The field of a tokenizer's output that feeds each input of a model.
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class OnnxEncoder:
    """A tokenizer and a network, from a folder or from Hugging Face.

    Raises:
        ValueError: If the model cannot be found or used.
    """

    def __init__(self, model: str) -> None:
        folder = Path(model) if model and Path(model).is_dir() else _download(model)
        self.session = _open_network(_find(folder, "onnx/model.onnx", "model.onnx"))
        self.tokenizer = _open_tokenizer(folder)
        self.inputs = {
            declared.name: np.int32 if declared.type == "tensor(int32)" else np.int64
            for declared in self.session.get_inputs()
        }
        # Without a mask, a text's vector would depend on the other texts in its batch.
        if not {"input_ids", "attention_mask"} <= self.inputs.keys() <= FIELDS.keys():
            raise ValueError(
                f"it takes {list(self.inputs)}; choose a model that takes input_ids, "
                f"attention_mask and at most token_type_ids, {EXAMPLE}"
            )
        outputs = [declared.name for declared in self.session.get_outputs()]
        self.output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]

    def encode(self, texts: list[str]) -> NDArray[np.float32]:
        tokens = self.tokenizer.encode_batch(texts)
        feed = {
            name: np.array([getattr(text, FIELDS[name]) for text in tokens], dtype)
            for name, dtype in self.inputs.items()
        }
        vectors = self.session.run([self.output], feed)[0].astype(np.float32)
        if vectors.ndim == 3:  # one for each token; once scaled, their sum is their mean
            vectors = vectors.sum(axis=1, where=feed["attention_mask"][..., None] == 1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def _download(name: str) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=FILES))
    except Exception as error:  # the client's errors have no common class
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"it is not a folder, and Hugging Face did not provide it ({cause}); "
            f"check your connection, and give a folder or a full name, {EXAMPLE}"
        ) from error


def _find(folder: Path, *names: str) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise ValueError(
        f"it has no {' or '.join(names)}; add the file, or choose an ONNX export, {EXAMPLE}"
    )


def _open_network(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # By default its idle threads spin, on cores that the rest of the pipeline needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # nor have ONNX Runtime's
        raise ValueError(f"{path.name} does not load ({error}); download it again") from error


def _open_tokenizer(folder: Path) -> CompiledTokenizer:
    """It cuts a text to the model's limit, and pads a batch only to its longest text."""
    path = _find(folder, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(path)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path.name} does not load ({error}); download it again") from error
    tokenizer.truncation = tokenizer.truncation or Truncation(_token_limit(folder))
    tokenizer.padding = Padding()  # with which token is of no account, since it is masked
    return tokenizer.compile()


def _token_limit(folder: Path) -> int:
    try:
        limit = json.loads((folder / "tokenizer_config.json").read_bytes())["model_max_length"]
    except (OSError, ValueError, KeyError):
        limit = None
    if not isinstance(limit, int) or not 0 < limit < 10**9:  # exports write 1e30 for "unknown"
        raise ValueError(
            "it does not say how many tokens it takes; "
            "set model_max_length in its tokenizer_config.json"
        )
    return limit
