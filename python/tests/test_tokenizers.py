"""Tokenizers against transformers' AutoTokenizer: the same ids, masks and types, or a refusal by name."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import transformers
from folders import INTEGER, change, mirror, write
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoTokenizer

import backdrive

INPUTS = {name: (INTEGER, ["n", "t"]) for name in ("input_ids", "attention_mask", "token_type_ids")}
SETTINGS = "tokenizer_config.json"
LETTERS = [*"abcdefghijklmnopqrstuvwxyzTPé.,'!字が"]
WORDS = ["the", "The", "paris", "Paris", "cafe", "café", "co", "vid"]
TEXTS = [
    "The café in Paris, the cafe!",
    " the  covid\n字字 が",
    "a [MASK] <mask> b</s> the<|endoftext|>the",
    "it's 42 ☃ Covid",
]


def merged(alphabet: list[str], space: str) -> dict[str, Any]:
    """A vocabulary for byte-pair encoding, in which a few words merge letter by letter."""
    words = [start + word for start in (space, "") for word in WORDS if word.isascii()]
    merges = list(dict.fromkeys((word[:end], word[end]) for word in words for end in range(1, len(word))))
    tokens = dict.fromkeys([*alphabet, *("".join(pair) for pair in merges)])
    return {"vocab": {token: number for number, token in enumerate(tokens)}, "merges": merges}


def vocabulary(kind: str) -> dict[str, Any]:
    marks = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<|endoftext|>"]
    if kind == "pieces":
        tokens = [*marks, *WORDS, *LETTERS, "##vid", *(f"##{letter}" for letter in LETTERS)]
        return {"vocab": {token: number for number, token in enumerate(tokens)}}
    if kind == "unigram":
        pieces = ["▁", *LETTERS, *WORDS, *(f"▁{word}" for word in WORDS)]
        return {"vocab": [(mark, 0.0) for mark in marks] + [(piece, -2 - n / 100) for n, piece in enumerate(pieces)]}
    if kind == "bytes":
        return merged([*marks, *sorted(ByteLevel.alphabet())], "Ġ")
    return merged([*marks, "▁", *LETTERS, *(f"<0x{byte:02X}>" for byte in range(256))], "▁")


# The classes whose steps are rebuilt from their settings, and then those that are read as they were saved.
REBUILT = {
    "pieces": "Bert DistilBert DPRQuestionEncoder Electra LayoutLM MobileBert MPNet SqueezeBert",
    "bytes": "Bart GPT2 Longformer Roberta",
    "unigram": "XLMRoberta",
    "letters": "Llama",
}
SAVED = {
    "pieces": "ConvBert Funnel",
    "bytes": "CLIP CodeGen Deberta GPTNeoX Qwen2",
    "unigram": "Albert Camembert DebertaV2 T5 XLNet",
    "letters": "Gemma",
}
KINDS = {family: kind for table in (REBUILT, SAVED) for kind, names in table.items() for family in names.split()}
CHANGES: list[dict[str, object]] = [
    {},
    {"do_lower_case": False},
    {"do_lower_case": True, "strip_accents": False},
    {"tokenize_chinese_chars": False},
    {"add_prefix_space": True, "legacy": True},
    {"add_prefix_space": False},
    {"padding_side": "left", "split_special_tokens": True},
    {"extra_special_tokens": ["vid"], "mask_token": "<mask>"},
]


def save(family: str, folder: Path) -> None:
    tokenizer = getattr(transformers, f"{family}Tokenizer")(**vocabulary(KINDS[family]), pad_token="<pad>")
    tokenizer.add_tokens(["covid"])
    tokenizer.save_pretrained(folder)


def assert_same_tokens(model: backdrive.Model, folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for pairs in (None, TEXTS[::-1]):
        got = model.tokenize(TEXTS, pairs or ())
        for name, want in tokenizer(TEXTS, pairs, padding=True, return_tensors="np").items():
            np.testing.assert_array_equal(got[name], want, name)


@pytest.mark.parametrize("family", KINDS)
def test_each_class_with_settings_that_overrule_its_file(family: str, tmp_path: Path) -> None:
    save(family, tmp_path)
    saved = json.loads((tmp_path / SETTINGS).read_text("utf-8"))
    refused = 0
    for keys in CHANGES:
        print(keys)
        write(tmp_path / SETTINGS, saved | keys)
        try:
            assert_same_tokens(mirror(tmp_path, INPUTS), tmp_path)
        except NotImplementedError as error:
            assert family in SAVED[KINDS[family]].split()
            assert any(f"`{key}`" in str(error) for key in keys)  # noqa: PT017
            refused += 1
    print(f"tally: {len(CHANGES) - refused} agree, {refused} refused")


@pytest.mark.parametrize(
    ("model_type", "family"),
    [
        *((kind, "Bert") for kind in ("bert", "distilbert", "electra")),
        *[("roberta", "Roberta"), ("xlm-roberta", "XLMRoberta"), ("mpnet", "MPNet"), ("gpt2", "GPT2")],
    ],
)
def test_settings_that_name_no_class_have_that_of_the_model_type(model_type: str, family: str, tmp_path: Path) -> None:
    save(family, tmp_path)
    write(
        tmp_path / SETTINGS, {"do_lower_case": False, "add_prefix_space": family != "XLMRoberta", "pad_token": "<pad>"}
    )
    write(tmp_path / "config.json", {"model_type": model_type})
    assert_same_tokens(mirror(tmp_path, INPUTS), tmp_path)


def test_a_generic_tokenizer_is_its_file_whatever_the_settings_say(tmp_path: Path) -> None:
    save("Bert", tmp_path)
    change(tmp_path / SETTINGS, tokenizer_class="PreTrainedTokenizerFast", do_lower_case=False)
    assert_same_tokens(mirror(tmp_path, INPUTS), tmp_path)


def test_a_list_of_tokens_with_the_older_files(tmp_path: Path) -> None:
    tokens = vocabulary("pieces")["vocab"]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens) + "\n", "utf-8")
    write(tmp_path / SETTINGS, {"tokenizer_class": "BertTokenizer"})
    write(tmp_path / "added_tokens.json", {"covid": len(tokens), "<new>": len(tokens) + 1})
    write(
        tmp_path / "special_tokens_map.json", {"sep_token": "</s>", "mask_token": {"content": "<mask>", "lstrip": True}}
    )
    assert_same_tokens(mirror(tmp_path, INPUTS), tmp_path)


@pytest.mark.parametrize("keys", [{"tokenizer_class": "BertJapaneseTokenizer"}, {"src_lang": "fr"}, {"auto_map": {}}])
def test_what_is_not_followed_is_refused_by_name(keys: dict[str, object], tmp_path: Path) -> None:
    save("Bert", tmp_path)
    change(tmp_path / SETTINGS, **keys)
    with pytest.raises(NotImplementedError, match=next(iter(keys))):
        mirror(tmp_path, INPUTS).tokenize("the")


def test_padding_that_the_model_would_read_is_refused(tmp_path: Path) -> None:
    save("Bert", tmp_path)
    model = mirror(tmp_path, {"input_ids": INPUTS["input_ids"]})
    assert model.tokenize(["the", "paris"])["input_ids"].shape == (2, 3)
    with pytest.raises(ValueError, match="attention_mask"):
        model.tokenize(["the", "the paris"])
