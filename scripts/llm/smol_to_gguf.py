"""Convert a SmolLM2 model to 8-bit GGUF, without PyTorch. Usage: smol_to_gguf.py REPO OUT"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


def read_json(repo, name):
    return json.loads(Path(hf_hub_download(repo, name)).read_text("utf-8"))


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer, config, tokenizer):
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    vocabulary = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in vocabulary])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def read_weights(path):
    """Each tensor as float32. NumPy has no bfloat16, so the file is read directly."""
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + int(raw[:8].view("<u8")[0])
    index = json.loads(bytes(raw[8:start]))
    index.pop("__metadata__", None)
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}, but only BF16 is read.")
        low, high = entry["data_offsets"]
        bits = np.asarray(raw[start + low : start + high]).view("<u2").astype("<u4") << 16
        yield name, bits.view("<f4").reshape(entry["shape"])


def add_weights(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weight in read_weights(path):
        if heads := rotated.get(name.split(".")[-2]):  # llama.cpp interleaves RoPE's two halves
            halves = weight.reshape(heads, 2, -1, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        kind = gguf.GGMLQuantizationType["F32" if weight.ndim == 1 else "Q8_0"]
        renamed = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(renamed, gguf.quantize(weight, kind), raw_dtype=kind)


def convert(repo, out):
    config = read_json(repo, "config.json")
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_name(repo.split("/")[-1])
    add_shape(writer, config)
    add_tokenizer(writer, config, read_json(repo, "tokenizer.json"))
    writer.add_chat_template(read_json(repo, "tokenizer_config.json")["chat_template"])
    add_weights(writer, config, hf_hub_download(repo, "model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])
