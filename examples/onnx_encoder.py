"""Find a sentence encoder's files, and run it on ONNX Runtime."""

import os
from pathlib import Path

# Both libraries report on their use by default, and read these as they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

onnxruntime.disable_telemetry_events()  # for the Windows builds that ignore the variable

EXAMPLE = "such as Xenova/all-MiniLM-L6-v2"
FILES = ["tokenizer.json", "onnx/model.onnx*", "model.onnx*"]
MAX_TOKENS = 256  # attention takes memory by the square of this, for each text in a batch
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
        self.tokenizer = _open_tokenizer(_find(folder, "tokenizer.json"))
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
        """One row of length 1 for each text."""
        tokens = self.tokenizer.encode_batch(texts)
        feed = {
            name: np.array([getattr(text, FIELDS[name]) for text in tokens], dtype)
            for name, dtype in self.inputs.items()
        }
        try:
            vectors = self.session.run([self.output], feed)[0]
        except Exception as error:  # ONNX Runtime's errors have no common class
            raise ValueError(
                f"it does not run ({error}); use its own tokenizer.json, and an export "
                "that takes any number of texts and tokens"
            ) from error
        if vectors.ndim == 3:  # one for each token; their sum points the same way as their mean
            vectors = vectors.sum(axis=1, where=feed["attention_mask"][..., None] == 1)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return np.asarray(vectors / lengths, np.float32)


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
    except Exception as error:
        raise ValueError(f"{path.name} does not load ({error}); download it again") from error


def _open_tokenizer(path: Path) -> CompiledTokenizer:
    """A tokenizer that cuts long texts, and pads a batch only to its longest text."""
    try:
        tokenizer = Tokenizer.from_file(path)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path.name} does not load ({error}); download it again") from error
    own_limit = tokenizer.truncation.max_length if tokenizer.truncation else MAX_TOKENS
    tokenizer.truncation = Truncation(min(own_limit, MAX_TOKENS))
    tokenizer.padding = Padding()  # any token will do, since padding is masked
    return tokenizer.compile()
