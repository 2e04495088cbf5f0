"""Sentence embeddings, against sentence-transformers."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from folders import change
from language_models import random_network
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from small_language import TEXTS
from test_decoders import distance
from test_tokenizers import vocabulary

import backdrive


def save_sentences(folder: Path, *later: Any) -> None:
    tokenizer = transformers.BertTokenizer(**vocabulary("pieces"))
    config = {"model_type": "bert", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "vocab_size": len(tokenizer)}
    random_network(config, transformers.AutoModel).save_pretrained(folder / "bare")
    tokenizer.save_pretrained(folder / "bare")
    SentenceTransformer(modules=[modules.Transformer(str(folder / "bare")), *later], device="cpu").save(str(folder))


def assert_same_embeddings(folder: Path) -> None:
    model = backdrive.load(folder)
    got = model.eval(model.tokenize(TEXTS), device="cpu")["sentence_embedding"]
    assert distance(got, SentenceTransformer(str(folder), device="cpu").encode(TEXTS)) < 1e-5


@pytest.mark.parametrize("side", ["left", "right"])
def test_every_pooling_is_that_of_sentence_transformers(side: str, tmp_path: Path) -> None:
    save_sentences(tmp_path, modules.Pooling(8, modules.Pooling.POOLING_MODES[::-1]))
    change(tmp_path / "tokenizer_config.json", padding_side=side)
    assert_same_embeddings(tmp_path)
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 8, **flags}))
    assert_same_embeddings(tmp_path)


def test_the_modules_behind_the_pooling_are_followed_or_refused(tmp_path: Path) -> None:
    layers = [modules.Dense(8, 6), modules.Dense(6, 5, bias=False, activation_function=torch.nn.GELU())]
    save_sentences(tmp_path, modules.Pooling(8), *layers, modules.Normalize())
    assert_same_embeddings(tmp_path)
    settings = tmp_path / "config_sentence_transformers.json"
    change(settings, truncate_dim=3)
    assert_same_embeddings(tmp_path)

    change(tmp_path / "sentence_bert_config.json", max_seq_length=4)
    with pytest.raises(ValueError, match="would cut it to 4"):
        assert_same_embeddings(tmp_path)

    change(settings, default_prompt_name="query", prompts={"query": "the "})
    with pytest.warns(backdrive.Notice, match="default_prompt_name"):
        model = backdrive.load(tmp_path)
    assert "last_hidden_state" in model.eval(model.tokenize(TEXTS), device="cpu")
    with pytest.raises(NotImplementedError, match="default_prompt_name"):
        model.eval(model.tokenize(TEXTS), tensors="sentence_embedding", device="cpu")
