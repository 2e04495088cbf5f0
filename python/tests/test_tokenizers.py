"""Tokenizers against transformers' AutoTokenizer: the same ids, masks and types, or a refusal by name."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import transformers
from folders import INTEGER, change, mirror, write
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence
from tokenizers.processors import TemplateProcessing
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
    "IT'S   7 cafe\u0301 (the)\n\nthe",
]


def merged(alphabet: list[str], space: str) -> dict[str, Any]:
    """A vocabulary for byte-pair encoding, in which a few words merge letter by letter."""
    words = [start + word for start in (space, "") for word in WORDS if word.isascii()]
    # The classes differ in whether they let these merge.
    words += [word for word in ("42", "'S", "(the", space * 2, space * 3) if set(word) <= set(alphabet)]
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
    "bytes": "Bart GPT2 Longformer Qwen2 Roberta",
    "unigram": "XLMRoberta",
    "letters": "Llama",
}
SAVED = {
    "pieces": "ConvBert Funnel",
    "bytes": "CLIP CodeGen Deberta GPTNeoX",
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


def assert_same_tokens(model: backdrive.Model, folder: Path, **settings: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder, **settings)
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


def save_language_model(folder: Path, kind: str, model_type: str, **settings: object) -> backdrive.Model:
    """A tokenizer whose file has steps that no class has: it keeps digits apart, and begins a text with `<s>`."""
    save("GPT2" if kind == "bytes" else "Llama", folder)
    saved = Tokenizer.from_file(str(folder / "tokenizer.json"))
    saved.pre_tokenizer = Sequence([Digits(individual_digits=True), saved.pre_tokenizer])
    saved.post_processor = TemplateProcessing(single="<s> $A", pair="<s> $A <s> $B", special_tokens=[("<s>", 0)])
    saved.save(str(folder / "tokenizer.json"))
    write(folder / SETTINGS, {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", **settings})
    write(folder / "config.json", {"model_type": model_type, "architectures": ["AnyForCausalLM"]})
    return mirror(folder, INPUTS)


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "mistral", "qwen2", "qwen3"])
@pytest.mark.parametrize("name", [None, "GPT2Tokenizer", "LlamaTokenizer", "PreTrainedTokenizerFast", "Qwen2Tokenizer"])
def test_the_class_of_each_language_model(model_type: str, name: str | None, tmp_path: Path) -> None:
    named = {"tokenizer_class": name} if name else {}
    for kind in ("bytes", "letters") if model_type in ("llama", "mistral") else ("bytes",):
        model = save_language_model(tmp_path, kind, model_type, add_bos_token=False, unk_token=None, **named)
        assert_same_tokens(model, tmp_path, **({"padding_side": "right"} if model_type == "gpt2" else {}))


@pytest.mark.parametrize("family", ["GPT2", "Qwen2", "Roberta"])
def test_a_vocabulary_with_its_merges_in_a_second_file(family: str, tmp_path: Path) -> None:
    saved = vocabulary("bytes")
    write(tmp_path / "vocab.json", saved["vocab"])
    lines = ["#version: 0.2", *(" ".join(pair) for pair in saved["merges"])]
    (tmp_path / "merges.txt").write_text("\n".join(lines) + "\n", "utf-8")
    write(tmp_path / SETTINGS, {"tokenizer_class": f"{family}Tokenizer", "pad_token": "<pad>"})
    assert_same_tokens(mirror(tmp_path, INPUTS), tmp_path)


@pytest.mark.parametrize(("kind", "model_type"), [("bytes", "gpt2"), ("letters", "llama"), ("letters", "mistral")])
def test_tokens_stand_for_their_text_with_its_space(kind: str, model_type: str, tmp_path: Path) -> None:
    name = "GPT2Tokenizer" if kind == "bytes" else "LlamaTokenizer"
    model = save_language_model(tmp_path, kind, model_type, tokenizer_class=name)
    the, *rest = model.token_ids(" the Paris ☃.")
    assert (model.detokenize([the]), model.detokenize(rest)) == (" the", " Paris ☃.")
    assert model.detokenize(rest[-2:]) == "\ufffd."


# Between them, they have what the templates of the Llama family use.
TEMPLATES = [
    "{{ bos_token }}{% for m in messages %}{{ '[INST] ' + m['content'] | trim + ' [/INST]' }}{% endfor %}\n",
    """{% set seen = namespace(last=-1) %}
    {% for message in messages[::-1] %}
        {% if message.role == "user" and message.content is string and not message.content.startswith("<tool>") %}
            {% set seen.last = loop.index0 %}
            {% break %}
        {% endif %}
    {% endfor %}
    {%- if tools is not none or documents %}tools{% endif %}
    {% for message in messages | selectattr("role", "equalto", "user") %}
<{{ message.role.upper() }} {{ seen.last }}>
  {{ message.content.split("&")[-1].lstrip(" ") }}{{ message.content }}{{ eos_token }}{{ sep_token }}
    {% endfor %}
    {% if add_generation_prompt and enable_thinking is not defined %}{{ "answer:\\n" }}{% endif %}""",
    "a\r\n  {% if true %}\r\nb\rc\r\n{% endif %}\r\n{{ messages[0].content }}{{ image_token }}{{ audio_token }}\r\n",
    """{% for x in [tools, messages, messages[0], messages[0].content, 1, absent] %}
    {{ x is iterable }} {{ x is sequence }}{% endfor %}""",
    "{% set a = 1 %} {%- generation %}{% set a = 2 %}{{ a }} generation {% endgeneration -%} {{ a }}",
    """{{ messages | tojson }}{{ messages | tojson(indent=2) }}{{ [tools, true, 3, [], '"\\n'] | tojson(indent=0) }}""",
]


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("place", ["settings", "list", "file"])
def test_a_chat_is_that_of_transformers(template: str, place: str, tmp_path: Path) -> None:
    listed = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": template}]
    if place == "file":
        (tmp_path / "chat_template.jinja").write_text(template, "utf-8")
    in_settings = {"settings": template, "list": listed, "file": "overruled"}[place]
    own_roles = {"extra_special_tokens": {"image_token": "<mask>"}, "audio_token": "[MASK]"}
    model = save_language_model(tmp_path, "bytes", "llama", chat_template=in_settings, **own_roles)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    message = " <b>the</b> & {{ café }} "
    turns = [{"role": "user", "content": message}]
    assert model.chat(message) == tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    want = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    assert model.tokenize(message, chat=True)["input_ids"].tolist() == [want]


def test_a_chat_may_tell_the_date(tmp_path: Path) -> None:
    fields = "on %d %b, or %B: %Y-%m."
    model = save_language_model(tmp_path, "bytes", "llama", chat_template=f"{{{{ strftime_now('{fields}') }}}}")
    before = time.gmtime()
    assert model.chat("the") in {time.strftime(fields, now) for now in (before, time.gmtime())}


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (None, "no chat template"),
        ("{{ {'b': 1, 'a': 2} | tojson }}", "tojson"),
        ("{{ raise_exception('a system turn must come first') }}", "a system turn must come first"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
    ],
)
def test_a_chat_that_cannot_be_made_is_refused(template: str | None, reason: str, tmp_path: Path) -> None:
    with pytest.raises((ValueError, NotImplementedError), match=reason):
        save_language_model(tmp_path, "bytes", "llama", chat_template=template).chat("the")
