"""Picture processors and sound extractors against transformers: the same values, or a refusal by name."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import transformers
from folders import FLOAT, INTEGER, change, mirror, write
from PIL import Image
from transformers import AutoImageProcessor
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

import backdrive

FAMILIES = """Beit Bit Blip ChineseCLIP CLIP ConditionalDetr ConvNext DeformableDetr DeiT Detr DINOv3ViT DPT
EfficientNet Levit MobileNetV1 MobileNetV2 MobileViT OwlViT PoolFormer Pvt RTDetr Segformer Siglip ViT"""
FOLLOWED = [f"{family}ImageProcessor" for family in FAMILIES.split()]
ALL = sorted(name for name in dir(transformers) if name.endswith("ImageProcessor") and name[:4] not in ("Auto", "Base"))
PICTURES = {"pixel_values": (FLOAT, ["n", 3, "height", "width"])}
FILE = "preprocessor_config.json"


def noise(height: int, width: int, channels: int = 3) -> Image.Image:
    """Noise shows a wrong filter, and a crop that is off by one pixel."""
    return Image.fromarray(np.random.default_rng(height).integers(0, 256, (height, width, channels), np.uint8))


def assert_same_pixels(model: backdrive.Model, processor: Any, photo: Image.Image) -> None:
    want = processor(photo, return_tensors="np")["pixel_values"]
    got = model.eval(model.frame(photo), device="cpu")["seen_pixel_values"]
    assert got.shape == want.shape
    # torchvision resizes with weights of fewer bits than Pillow's, so a few of its pixels round the other way.
    levels = np.abs(got - want) / (np.ptp(want) / 200)
    assert levels.max() <= 2.5
    assert levels.mean() <= 0.05


@pytest.mark.parametrize("name", ALL)
def test_every_class_with_its_defaults(name: str, tmp_path: Path) -> None:
    if name not in FOLLOWED:
        write(tmp_path / FILE, {"image_processor_type": name})
        with pytest.raises(NotImplementedError, match=name):
            mirror(tmp_path, PICTURES)
        return
    processor = getattr(transformers, name)()
    processor.save_pretrained(tmp_path)
    assert_same_pixels(mirror(tmp_path, PICTURES), processor, noise(301, 458))
    # The class gives what an older file leaves out.
    write(tmp_path / FILE, {"feature_extractor_type": name.replace("ImageProcessor", "FeatureExtractor")})
    assert_same_pixels(mirror(tmp_path, PICTURES), processor, noise(224, 224))


def test_a_file_that_names_no_class_has_that_of_the_model_type(tmp_path: Path) -> None:
    followed = 0
    for model_type, classes in IMAGE_PROCESSOR_MAPPING_NAMES.items():
        keys = {"size": [24, 24] if model_type == "rt_detr" else 24, "crop_size": 16}
        write(tmp_path / "config.json", {"model_type": model_type})
        write(tmp_path / FILE, keys)
        try:
            model = mirror(tmp_path, PICTURES)
        except NotImplementedError:
            continue
        assert_same_pixels(model, getattr(transformers, classes["torchvision"])(**keys), noise(45, 31))
        followed += 1
    assert followed >= 45


OPTIONS: dict[str, list[object]] = {
    "resample": [0, 1, 2, 3],
    "do_resize": [False, True, True],
    "do_center_crop": [False, True],
    "do_rescale": [False, True],
    "rescale_factor": [1 / 127.5],
    "do_normalize": [False, True],
    "image_mean": [0.25, [0.1, 0.2, 0.3]],
    "image_std": [0.75, [0.4, 0.5, 0.6]],
    "default_to_square": [False, True],
    "crop_pct": [0.7, 1.0],
    "do_flip_channel_order": [False, True],
    "include_top": [False, True],
    "rescale_offset": [False, True],
    "keep_aspect_ratio": [False, True],
    "ensure_multiple_of": [7],
    "max_size": [44],
    "do_pad": [False, True],
}
SIZES = [40, [36, 44], {"height": 33, "width": 33}, {"shortest_edge": 37}, {"shortest_edge": 37, "longest_edge": 45}]


@pytest.mark.parametrize("name", FOLLOWED)
def test_random_options(name: str, tmp_path: Path) -> None:
    rng = random.Random(name)
    agreed = refused = 0
    for _ in range(20):
        keys = {key: rng.choice(values) for key, values in OPTIONS.items() if rng.random() < 0.3}
        keys |= {"size": rng.choice(SIZES), "crop_size": rng.choice([32, {"height": 27, "width": 42}])}
        write(tmp_path / FILE, {"image_processor_type": name, **keys})
        photo = noise(rng.randrange(20, 90), rng.randrange(20, 90))
        try:
            processor = AutoImageProcessor.from_pretrained(tmp_path)
            processor(photo)
        except (AttributeError, TypeError, ValueError):
            continue
        try:
            model = mirror(tmp_path, PICTURES)
        except NotImplementedError as error:
            assert any(f"`{key}`" in str(error) for key in keys)  # noqa: PT017
            refused += 1
            continue
        print(keys)
        assert_same_pixels(model, processor, photo)
        agreed += 1
    print(f"tally: {agreed} agree, {refused} refused")
    assert agreed >= 3


@pytest.mark.parametrize("resample", range(6))
def test_each_of_pillows_filters(resample: int, tmp_path: Path) -> None:
    write(tmp_path / FILE, {"size": [70, 29], "resample": resample})
    photo = noise(47, 63)
    got = mirror(tmp_path, PICTURES).frame(photo)[0].transpose(1, 2, 0) * 255
    levels = np.abs(got.round() - np.asarray(photo.resize((29, 70), resample)))
    assert levels.max() <= 1
    # Only a sum that is exactly halfway between two levels may round the other way.
    assert levels.mean() < 0.02


@pytest.mark.parametrize("name", [name for name in FOLLOWED if name != "MobileViTImageProcessor"])
def test_the_processor_reads_a_written_picture_as_the_sample(name: str, tmp_path: Path) -> None:
    size = {"shortest_edge": 40} if name[:4] in ("Bit", "CLIP", "Conv", "Levi", "Pool") else [40, 40]
    processor = getattr(transformers, name)(size=size, crop_size=33)
    processor.save_pretrained(tmp_path)
    model, photo = mirror(tmp_path, PICTURES), noise(50, 77)
    sample = np.random.default_rng(0).integers(0, 256, model.frame(photo).shape) / 255
    want = model.eval(sample, device="cpu")["seen_pixel_values"]
    for original in (photo, None):
        written = Image.fromarray((model.unframe(sample, original) * 255).round().astype(np.uint8))
        np.testing.assert_allclose(
            processor(written, return_tensors="np")["pixel_values"], want, atol=1e-5, equal_nan=False
        )


def test_no_picture_is_written_for_a_processor_that_pads(tmp_path: Path) -> None:
    transformers.MobileViTImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(NotImplementedError, match="pad"):
        mirror(tmp_path, PICTURES).unframe(np.zeros((1, 3, 256, 256)))


def test_transparency_and_a_processor_of_several_parts(tmp_path: Path) -> None:
    processor = transformers.CLIPImageProcessor(size=40, crop_size=40)
    write(tmp_path / "processor_config.json", {"image_processor": processor.to_dict()})
    write(tmp_path / FILE, {"image_processor_type": "ViTImageProcessor"})
    model = mirror(tmp_path, PICTURES)
    assert_same_pixels(model, AutoImageProcessor.from_pretrained(tmp_path), noise(50, 61, channels=4))
    with pytest.raises(ValueError, match="background"):
        model.frame(np.dstack([np.ones((8, 8, 3)), np.eye(8)]))


@pytest.mark.parametrize("keys", [{"do_sharpen": True}, {"resample": 9}, {"do_pad": True, "pad_size": 300}])
def test_what_is_not_followed_is_refused_by_name(keys: dict[str, object], tmp_path: Path) -> None:
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    change(tmp_path / FILE, **keys)
    with pytest.raises(NotImplementedError, match=[*keys][-1]):
        mirror(tmp_path, PICTURES)


@pytest.mark.parametrize("normalises", [False, True])
@pytest.mark.parametrize("is_masked", [False, True])
def test_sound_is_normalised_as_a_padded_batch_is(normalises: bool, is_masked: bool, tmp_path: Path) -> None:
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalises, return_attention_mask=is_masked)
    extractor.save_pretrained(tmp_path)
    clips = [np.random.default_rng(length).normal(0.1, 0.05, length) for length in (300, 200)]
    want = extractor(clips, sampling_rate=16000, padding=True, return_tensors="np")
    model = mirror(tmp_path, {name: (INTEGER if "mask" in name else FLOAT, ["n", "t"]) for name in want})
    padded = np.stack([np.pad(clip, (0, 300 - len(clip))) for clip in clips])
    got = model.eval({**want, "input_values": padded}, device="cpu")["seen_input_values"]
    np.testing.assert_allclose(got, want["input_values"], atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_sound_is_mixed_down_and_resampled(rate: int, tmp_path: Path) -> None:
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    model = mirror(tmp_path, {"input_values": (FLOAT, ["n", "t"])})
    tones = np.array([440, 0.42 * rate])
    got = model.listen(np.sin(2 * np.pi * np.outer(tones, np.arange(rate // 2) / rate)), rate)
    # A tone past what 16 kHz can hold must vanish, and not come back as a lower one.
    want = np.sin(2 * np.pi * np.outer(tones[tones < 8000], np.arange(8000) / 16000)).sum(0, keepdims=True) / 2
    np.testing.assert_allclose(got[:, 200:-200], want[:, 200:-200], atol=1e-3, equal_nan=False)


def test_features_of_sound_are_refused_by_name(tmp_path: Path) -> None:
    transformers.WhisperFeatureExtractor().save_pretrained(tmp_path)
    with pytest.raises(NotImplementedError, match="WhisperFeatureExtractor"):
        mirror(tmp_path, {"input_features": (FLOAT, ["n", 80, 3000])}).listen(np.zeros(100), 16000)
