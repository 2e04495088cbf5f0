"""The networks that are rebuilt from their weights, with each head, against transformers and timm."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import timm
import torch
import transformers
from folders import change
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

import backdrive

SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT_HEADS = ["Model", "ForSequenceClassification", "ForTokenClassification", "ForMaskedLM", "ForQuestionAnswering"]
FOR_TEXTS = [family + head for family in ("Bert", "DistilBert", "Roberta", "XLMRoberta") for head in TEXT_HEADS]
FOR_PICTURES = [family + head for family in ("ViT", "DeiT", "Dinov2") for head in ("Model", "ForImageClassification")]
FOR_PICTURES.append("DeiTForImageClassificationWithTeacher")
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (57, 86, 3), np.uint8))

# Each is written into config.json after the weights were saved.
CHANGES: list[dict[str, object]] = [
    {},
    {"num_hidden_layers": 1},
    {"num_attention_heads": 4, "hidden_act": "gelu_new", "layer_norm_eps": 0.1},
    {"activation": "relu", "n_layers": 1, "qkv_bias": False, "pooler_act": "relu", "pad_token_id": 2},
    {"hidden_act": "quick_gelu", "sinusoidal_pos_embds": True, "finetuning_task": "sst2", "id2label": None},
]


def randomised(network: Any) -> Any:
    """Fresh biases are 0 and fresh scales 1, which would hide one that is left out."""
    torch.manual_seed(0)
    for weight in network.parameters():
        weight.data = torch.randn_like(weight) * (0.5 if weight.ndim == 1 else weight[0].numel() ** -0.5)
    return network.eval()


def save(name: str, folder: Path, **keys: object) -> Any:
    kind = getattr(transformers, name)
    if name in FOR_PICTURES:
        keys = {"image_size": 16, "patch_size": 4} | keys
    else:
        keys = {"vocab_size": 11, "max_position_embeddings": 12} | keys
    width = {} if name.startswith("Dinov2") else {"hidden_dim" if "Distil" in name else "intermediate_size": 12}
    network = randomised(kind(kind.config_class(**SIZES, **width, **keys)))
    network.save_pretrained(folder)
    return network


def assert_same_outputs(name: str, folder: Path) -> None:
    model, network = backdrive.load(folder), getattr(transformers, name).from_pretrained(folder)
    if name in FOR_PICTURES:
        inputs = {"image": torch.rand(2, *model.inputs[0].shape[1:])}
        want = network(inputs["image"])
    else:
        inputs = {"input_ids": torch.tensor([[0, 5, 7, 2, 9], [1, 1, 4, 6, 3]])}
        inputs["attention_mask"] = (inputs["input_ids"] != 1).long()
        if len(model.inputs) == 3:
            inputs["token_type_ids"] = inputs["input_ids"] % 2
        want = network(**inputs)
    got = model.eval({key: value.numpy() for key, value in inputs.items()}, device="cpu")
    assert [*got] == [key for key in want if key not in ("cls_logits", "distillation_logits")]
    for key, value in got.items():
        np.testing.assert_allclose(value, want[key].detach(), atol=2e-4, equal_nan=False, err_msg=key)


@pytest.mark.parametrize("name", FOR_TEXTS + FOR_PICTURES)
def test_each_head_with_each_setting(name: str, tmp_path: Path) -> None:
    for number, keys in enumerate(CHANGES):
        print(keys)
        folder = tmp_path / str(number)
        save(name, folder)
        change(folder / "config.json", drop=["out_features", "out_indices", "_out_features", "_out_indices"], **keys)
        assert_same_outputs(name, folder)


@pytest.mark.parametrize("name", [name for name in FOR_TEXTS if name.endswith("LM")])
def test_a_decoder_of_its_own(name: str, tmp_path: Path) -> None:
    save(name, tmp_path, tie_word_embeddings=False)
    assert_same_outputs(name, tmp_path)
    change(tmp_path / "config.json", tie_word_embeddings=True)
    assert_same_outputs(name, tmp_path)


def test_shards_and_a_picture_that_is_no_square(tmp_path: Path) -> None:
    save("ViTModel", tmp_path / "whole", image_size=[8, 20]).save_pretrained(tmp_path / "shards", max_shard_size="2KB")
    assert len(list(tmp_path.glob("shards/*.safetensors"))) > 1
    assert_same_outputs("ViTModel", tmp_path / "shards")


@pytest.mark.parametrize(
    ("name", "processor"),
    [
        ("ViTForImageClassification", transformers.ViTImageProcessor(size=16)),
        ("DeiTForImageClassificationWithTeacher", transformers.DeiTImageProcessor(size=21, crop_size=16)),
        # As many patches as were learnt, in another grid.
        ("Dinov2ForImageClassification", transformers.BitImageProcessor(size=36, crop_size=(8, 32))),
    ],
)
def test_from_the_photo_to_the_logits(name: str, processor: Any, tmp_path: Path) -> None:
    want = save(name, tmp_path)(**processor(PHOTO, return_tensors="pt")).logits.detach()
    processor.save_pretrained(tmp_path)
    model = backdrive.load(tmp_path)
    np.testing.assert_allclose(model.eval(model.frame(PHOTO), device="cpu")["logits"], want, atol=5e-3, equal_nan=False)


@pytest.mark.parametrize(
    "keys",
    [
        {"is_decoder": True},
        {"position_embedding_type": "relative_key"},
        {"pruned_heads": {"0": [1]}},
        {"is_causal": True},
        {"auto_map": {"AutoModel": "own.Model"}},
    ],
)
def test_what_is_not_followed_is_refused_by_name(keys: dict[str, object], tmp_path: Path) -> None:
    save("BertModel", tmp_path)
    change(tmp_path / "config.json", **keys)
    with pytest.raises(NotImplementedError, match=next(iter(keys))):
        backdrive.load(tmp_path)


def test_a_layer_without_weights_is_refused(tmp_path: Path) -> None:
    save("BertModel", tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    save_file({key: value for key, value in weights.items() if "layer.1" not in key}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="2 layers"):
        backdrive.load(tmp_path)


TINY = {"depth": 2, "embed_dim": 12, "num_heads": 2, "img_size": 32, "patch_size": 8}
TIMM = [
    *((name, TINY) for name in ("vit_tiny_patch16_224", "deit_tiny_patch16_224", "deit_tiny_distilled_patch16_224")),
    ("deit3_small_patch16_224", TINY | {"img_size": (24, 40)}),
    ("vit_small_patch14_dinov2", TINY | {"qkv_bias": False}),
    ("test_resnet", {}),
]
FRAMINGS = [{}, {"crop_mode": "squash", "interpolation": "bilinear"}, {"crop_pct": 0.8, "interpolation": "lanczos"}]


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize(("name", "arguments"), TIMM)
def test_timm_from_the_photo_to_the_output(name: str, arguments: dict[str, Any], classes: int, tmp_path: Path) -> None:
    network = randomised(timm.create_model(name, num_classes=classes, **arguments))
    for framing in FRAMINGS:
        save_for_hf(network, tmp_path, model_config={"pretrained_cfg": framing}, safe_serialization=True)
        loaded = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
        pixels = timm.data.create_transform(**timm.data.resolve_data_config(model=loaded))(PHOTO)
        model = backdrive.load(tmp_path)
        (got,) = model.eval(model.frame(PHOTO), device="cpu").values()
        np.testing.assert_allclose(got, loaded(pixels[None]).detach(), atol=2e-3, equal_nan=False)
