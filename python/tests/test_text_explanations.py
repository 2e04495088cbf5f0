"""Explanations of a small language model, against transformers and autograd."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from language_models import LLAMA, save_with_tokenizer
from small_language import CROSS_ENTROPY, TEXTS, Language
from test_decoders import distance

import backdrive


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def language(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Language:
    return Language(request.param, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize("say", [" Paris", " the Paris!"])
def test_a_whole_continuation_is_explained(language: Language, say: str) -> None:
    ids = torch.tensor(language.ids(TEXTS[0] + say))
    own = len(language.ids(TEXTS[0]))

    def log_probability(text: Any) -> Any:
        whole = torch.cat([text, embeddings[own:-1]])
        logits = language.network(inputs_embeds=whole[None]).logits[0]
        return -CROSS_ENTROPY(logits[own - 1 :], ids[own:], reduction="sum")

    embeddings = language.network.get_input_embeddings()(ids)
    gradient = torch.func.grad(log_probability)(embeddings[:own])
    got = language.model.explain(TEXTS[0], "saliency", say=say, device="cpu")
    assert got.logits[0] == pytest.approx(log_probability(embeddings[:own]).item(), rel=1e-4)
    assert distance(got.token_scores, gradient.abs().sum(1).numpy()) < 1e-4
    assert "".join(got.pieces) == TEXTS[0]

    baselines = {"inputs_embeds": 0.5}
    got = language.model.explain(TEXTS[0], "integrated-gradients", say=say, baselines=baselines, device="cpu")
    rise = log_probability(embeddings[:own]) - log_probability(torch.full_like(embeddings[:own], 0.5))
    assert got.token_scores.sum() == pytest.approx(rise.item(), rel=0.05)


@pytest.mark.parametrize("method", ["saliency", "smoothgrad"])
def test_what_is_said_is_held_fixed_by_every_method(language: Language, method: str) -> None:
    ids = torch.tensor(language.ids(TEXTS[0] + " the Paris, the!"))
    own = len(language.ids(TEXTS[0]))

    def log_probability(removed: Any) -> float:
        embeddings = language.network.get_input_embeddings()(ids[:-1]).detach()
        embeddings[removed] = 0
        logits = language.network(inputs_embeds=embeddings[None]).logits[0]
        return -CROSS_ENTROPY(logits[own - 1 :], ids[own:], reduction="sum").item()

    options = {"say": " the Paris, the!", "baselines": {"inputs_embeds": 0}, "faithfulness": True, "device": "cpu"}
    got = language.model.explain(TEXTS[0], method, **options)
    order = np.argsort(-got.token_scores)
    falls = [log_probability([]) - log_probability(order[: -(-own * part // 10)]) for part in range(1, 11)]
    assert got.report["faithfulness"][0]["by_attribution"] == pytest.approx(np.mean(falls), abs=1e-3)


@pytest.mark.parametrize("method", ["saliency", "integrated-gradients"])
def test_faithfulness_replaces_the_given_tokens_by_the_baseline_token(language: Language, method: str) -> None:
    ids = np.array(language.ids(TEXTS[0]))
    given = np.flatnonzero(ids != language.tokenizer.bos_token_id)
    end = language.tokenizer.eos_token

    def logit(removed: Any) -> float:
        blanked = ids.copy()
        blanked[removed] = language.tokenizer.eos_token_id
        return language.network(torch.tensor(blanked[None])).logits[0, -1, got.classes[0]].item()

    # That token is the default of a model with RMS norms.
    token = None if language.network.config.model_type == "llama" else end
    got = language.model.explain(TEXTS[0], method, baseline_token=token, faithfulness=True, device="cpu")
    order = given[np.argsort(-got.token_scores[given])]
    falls = [logit([]) - logit(order[: -(-len(given) * part // 10)]) for part in range(1, 11)]
    assert got.report["faithfulness"][0]["by_attribution"] == pytest.approx(np.mean(falls), abs=1e-3)


def test_what_is_said_is_held_fixed_in_a_later_layer(language: Language) -> None:
    layer = "model.layers.0" if language.network.config.model_type == "llama" else "transformer.h.0"
    options = {"say": " the Paris, the!", "baseline_token": language.tokenizer.eos_token, "steps": 500}
    got = language.model.explain(TEXTS[0], "integrated-gradients", wrt=layer, device="cpu", **options)
    rise = got.logits[0] - got.baseline_logits[0]
    assert got.token_scores.sum() - rise == pytest.approx(got.completeness_errors[0], abs=1e-3)
    assert got.token_scores.sum() == pytest.approx(rise, rel=0.05)


def test_smoothgrad_adds_no_noise_to_what_is_said(language: Language) -> None:
    # The logits are 0, with no gradient, once the embeddings of what is said differ from their own.
    own = len(language.ids(TEXTS[0]))
    inputs = language.model.tokenize(TEXTS[0], say=" the Paris!")
    said = language.network.get_input_embeddings().weight[inputs["input_ids"][0, own:].astype(int)].detach()
    model = language.model.with_variable("own", said.numpy())
    model = model.with_assignment(f"logits = logits * (max(abs(inputs_embeds[0, {own}:] - own)) < 1e-5)")
    assert model.explain(TEXTS[0], "smoothgrad", say=" the Paris!", steps=4, device="cpu").token_scores.min() > 0


def test_a_batch_is_explained_as_each_text_alone_or_refused(language: Language) -> None:
    model, batch = language.model, language.model.tokenize(TEXTS)
    options = {"wrt": "inputs_embeds", "device": "cpu"}
    measured = {"faithfulness": True, "baselines": {"inputs_embeds": 0}}
    got = model.explain(batch, "saliency", **measured, **options)
    rows = model.jacobian(f"last(logits)[:, {language.paris}]", batch, **options)["inputs_embeds"]
    for at, text in enumerate(TEXTS):
        alone = model.explain(text, "saliency", **measured, device="cpu")
        assert got.logits[at] == pytest.approx(language.logits(text)[-1].max().item(), rel=1e-4)
        want = alone.report["faithfulness"][0]["by_attribution"]
        assert got.report["faithfulness"][at]["by_attribution"] == pytest.approx(want, abs=1e-3)
        embeddings = language.network.get_input_embeddings()(torch.tensor(language.ids(text)))
        slope = torch.func.grad(lambda x: language.network(inputs_embeds=x[None]).logits[0, -1, language.paris])
        assert distance(rows[at, at][batch["attention_mask"][at] == 1], slope(embeddings).detach().numpy()) < 1e-4
    padded_end = "logits[:, -1]" if batch["attention_mask"][1, 0] else "logits[:, 0]"
    for scores in ("logits", padded_end):
        with pytest.raises(ValueError, match="padding"):
            model.explain(batch, "saliency", scores=scores, **options)
    with pytest.raises(ValueError, match="padding"):
        model.jacobian(padded_end + "[:, 5]", batch, **options)


def test_a_steered_model_is_explained_unless_last_is_unclear(language: Language) -> None:
    model = language.model.with_assignment("logits = logits + 5 * (said != -100)[..., None]")
    got = model.explain(TEXTS[0], "saliency", device="cpu")
    assert got.logits[0] == pytest.approx(language.logits(TEXTS[0])[-1].max().item() + 5, rel=1e-4)
    got = model.explain(TEXTS[0], "saliency", say=" the Paris!", device="cpu")
    plain = language.model.explain(TEXTS[0], "saliency", say=" the Paris!", device="cpu")
    assert got.logits == pytest.approx(plain.logits)

    model = language.model.with_assignment("logits = logits + (position_ids == last(position_ids)[:, None])[..., None]")
    with pytest.raises(ValueError, match="end of a text"):
        model.explain(TEXTS[0], "saliency", say=" the Paris!", device="cpu")
    inputs = language.model.tokenize(TEXTS, say=" the Paris!")
    with pytest.raises(ValueError, match="end of a text"):
        model.grad("cross_entropy(logits, said)", inputs, wrt="inputs_embeds", device="cpu")


def test_a_class_is_a_token_with_its_space(language: Language) -> None:
    def explained(target: str | int) -> list[int]:
        return language.model.explain(TEXTS[0], "saliency", target=target, device="cpu").classes

    assert explained(" Paris") == explained(language.paris) == [language.paris]
    assert explained("Paris") == [language.tokenizer.vocab["Paris"]]
    with pytest.raises(ValueError, match="did you mean"):
        explained(" PARIS")


@pytest.mark.parametrize("of_bytes", [True, False])
def test_the_baseline_of_a_chat_keeps_its_template(of_bytes: bool, tmp_path: Path) -> None:
    network, tokenizer = save_with_tokenizer(LLAMA, tmp_path, of_bytes=of_bytes)
    model = backdrive.load(tmp_path)
    message = " green tea ☃ " if of_bytes else " green tea "
    # An RMS norm jumps at embeddings of 0, so the end token is the baseline.
    with pytest.warns(backdrive.Notice, match='baseline token is "</s>"'):
        got = model.explain(message, "integrated-gradients", say=" cat", chat=True, device="cpu")
    around = tokenizer.apply_chat_template([{"role": "user", "content": "|"}], tokenize=False).split("|")
    before, after = tokenizer(around, add_special_tokens=False).input_ids
    own = len(got.tokens) - len(before) - len(after)
    logits = network(torch.tensor([before + [tokenizer.eos_token_id] * own + after])).logits[0, -1]
    (cat,) = tokenizer(" cat", add_special_tokens=False).input_ids
    assert got.baseline_logits[0] == pytest.approx(logits.log_softmax(0)[cat].item(), rel=1e-4)
    assert np.flatnonzero(got.token_scores).tolist() == list(range(len(before), len(before) + own))


def test_a_soft_prompt_is_explained_from_the_baseline_token(language: Language, tmp_path: Path) -> None:
    ids = np.array(language.ids(TEXTS[0]))
    soft = language.network.get_input_embeddings()(torch.tensor(ids[None])).detach()
    soft[0, -2] *= -2
    np.save(tmp_path / "soft.npy", soft.numpy())
    command = [os.environ["BACKDRIVE_COMMAND"], "explain", language.folder, "--text", TEXTS[0], "--device", "cpu"]
    command += ["--input", "inputs_embeds=soft.npy", "--class", str(language.paris), "--method", "integrated-gradients"]
    command += ["--baseline-token", language.tokenizer.eos_token, "--steps", "500", "--report", "report.json"]
    subprocess.run(command, check=True, cwd=tmp_path)
    blanked = np.where(ids == language.tokenizer.bos_token_id, ids, language.tokenizer.eos_token_id)
    rise = language.network(inputs_embeds=soft).logits - language.network(torch.tensor(blanked[None])).logits
    scores = json.loads((tmp_path / "report.json").read_text())["token_scores"]
    assert sum(scores) == pytest.approx(rise[0, -1, language.paris].item(), rel=0.05)
