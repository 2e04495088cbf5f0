"""Writes the seeds of the targets `folder` and `sound`, the workbook among the tables, and the trees among the models.

The layout of a folder's seed is in `fuzz/examples/folder.rs`.
"""

import json
import math
import wave
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import safetensors.torch
import skl2onnx
import torch
import transformers
from sklearn.ensemble import RandomForestClassifier

HERE = Path(__file__).parent
SIZES = {"hidden_size": 4, "num_attention_heads": 2, "num_hidden_layers": 1}
TEXT_SIZES = SIZES | {"vocab_size": 8, "max_position_embeddings": 32}
BYTE_PAIRS = {
    "vocab.json": {"<|endoftext|>": 0, "a": 1, "b": 2, "Ġ": 3, "Ġa": 4, "Ġb": 5},
    "merges.txt": "#version: 0.2\nĠ a\nĠ b\n",
    "tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": False},
}


def write(name: str, contents: bytes) -> None:
    (HERE / name).parent.mkdir(exist_ok=True)
    (HERE / name).write_bytes(contents)


def folder(kind: Any, settings: dict[str, Any], others: dict[str, Any]) -> None:
    network = kind.from_config(transformers.AutoConfig.for_model(**settings))
    weights = {name: weight.detach().half() for name, weight in network.named_parameters()}
    config = network.config.to_diff_dict() | {"architectures": [type(network).__name__]}
    texts = {"config.json": config} | others
    files = {name: (text if isinstance(text, str) else json.dumps(text)).encode() for name, text in texts.items()}
    files["model.safetensors"] = safetensors.torch.save(weights)
    write(f"folder/{settings['model_type']}", b"".join(f"\n==> {name}\n".encode() + files[name] for name in files))


def folders() -> None:
    chat = "{% for turn in messages %}{{ turn.content | trim }}{% endfor %}{% if add_generation_prompt %} a{% endif %}"
    folder(
        transformers.AutoModelForCausalLM,
        TEXT_SIZES | {"model_type": "gpt2", "bos_token_id": 0, "eos_token_id": 0},
        BYTE_PAIRS | {"chat_template.jinja": chat, "template": "a{2} b{1}"},
    )
    yarn = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 16, "rope_theta": 100.0}
    folder(
        transformers.AutoModelForCausalLM,
        TEXT_SIZES | {"model_type": "llama", "intermediate_size": 4, "num_key_value_heads": 1, "rope_parameters": yarn},
        BYTE_PAIRS | {"text": "a b a", "set": "model.layers.0 = model.layers.0 + 2 * v"},
    )
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    folder(
        transformers.AutoModel,
        TEXT_SIZES | {"model_type": "bert", "intermediate_size": 4},
        {
            "vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n##b\n",
            "tokenizer_config.json": {"do_lower_case": True, "model_max_length": 16, "padding_side": "right"},
            "modules.json": [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules],
            "1_Pooling/config.json": {"word_embedding_dimension": 4, "pooling_mode_mean_tokens": True},
            "text": "Ab b",
        },
    )
    processor = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 6}, "crop_size": 4}
    folder(
        transformers.AutoModelForImageClassification,
        SIZES | {"model_type": "vit", "intermediate_size": 4, "image_size": 4, "patch_size": 2},
        {"preprocessor_config.json": processor | {"resample": 3, "rescale_factor": 0.004, "image_std": [1, 1, 2]}},
    )


def sounds() -> None:
    (HERE / "sound").mkdir(exist_ok=True)
    for width in (1, 2, 3):
        with wave.open(str(HERE / f"sound/{8 * width}-bits.wav"), "wb") as file:
            file.setparams((2, width, 8000, 0, "NONE", ""))
            file.writeframes(bytes(range(4 * math.lcm(2, width))))


def workbook() -> None:
    book = openpyxl.Workbook()
    for row in [["Trials"], [], ["a", "b", "label"], [1.5, -2, 0], [3, 4e-3, 1]]:
        book.worksheets[0].append(row)
    book.save(HERE / "table/book.xlsx")


def trees() -> None:
    rows = np.random.default_rng(0).random((30, 2), np.float32)
    forest = RandomForestClassifier(2, max_depth=2, random_state=0).fit(rows, (3 * rows[:, 0]).astype(int))
    exported = skl2onnx.to_onnx(forest, rows[:1], options={"zipmap": False})
    # The target differentiates the first output.
    del exported.graph.output[0]
    write("onnx/trees.onnx", exported.SerializeToString())


if __name__ == "__main__":
    torch.manual_seed(0)
    folders()
    sounds()
    workbook()
    trees()
