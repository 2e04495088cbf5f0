"""Batches, goals and assignments on a small language model, against transformers."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import test_text_explanations
import torch
import transformers
from folders import change, write
from language_models import GPT2, LLAMA, random_network, save_with_tokenizer
from small_language import CROSS_ENTROPY, TEXTS, Language
from test_decoders import distance
from test_tokenizers import vocabulary

import backdrive

IS_LAST = "(position_ids == sum(attention_mask, axis=1, keepdims=true) - 1)"


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def language(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Language:
    return Language(request.param, tmp_path_factory.mktemp(request.param))


def value(language: Language, goal: str, inputs: Any) -> float:
    return language.model.value_and_grad(goal, inputs, wrt="inputs_embeds", device="cpu")[0]


def test_the_likeliest_tokens_follow_each_text_of_a_batch(language: Language) -> None:
    for text, tokens in zip(TEXTS, language.model.next_tokens(TEXTS, 3, device="cpu"), strict=True):
        top = language.logits(text)[-1].softmax(0).topk(3)
        assert [token.id for token in tokens] == top.indices.tolist()
        np.testing.assert_allclose([token.probability for token in tokens], top.values, rtol=1e-4)


def test_a_goal_names_a_token_at_the_end_of_each_text(language: Language) -> None:
    inputs = language.model.tokenize(TEXTS)
    last = torch.stack([language.logits(text)[-1] for text in TEXTS])
    want = CROSS_ENTROPY(last, torch.tensor([language.paris] * 3)).item()
    assert value(language, 'cross_entropy(last(logits), token(" Paris"))', inputs) == pytest.approx(want, rel=1e-4)
    got = value(language, "sum(last(logits)[:, token(' Paris')])", inputs)
    assert got == pytest.approx(last[:, language.paris].sum().item(), rel=1e-4)
    assert value(language, "token('Paris') + 0 * sum(last(logits))", inputs) == language.tokenizer.vocab["Paris"]
    with pytest.raises(ValueError, match="no single token"):
        value(language, "sum(logits[:, 0, token(' the cafe')])", inputs)


def test_an_index_from_the_end_is_refused_where_it_meets_padding(language: Language) -> None:
    inputs = language.model.tokenize(TEXTS)
    if language.tokenizer.padding_side == "left":
        assert value(language, "sum(logits[:, -1] - last(logits))", inputs) == 0
        return
    with pytest.raises(ValueError, match="last"):
        value(language, "sum(softmax(logits)[:, -1, 0])", inputs)
    with pytest.raises(ValueError, match="padding"):
        language.model.eval(inputs, tensors="logits[:, -1]", device="cpu")


@pytest.mark.parametrize(
    "goal",
    [
        "logits[{text}][-1][3]",
        "logits[{text}, 0, 3]",
        "logits[..., 3][:, -1][{text}]",
        "sum(logits[None][0, {text}, :1])",
        "sum(logits, -1)[{text}, [0, -1]][0]",
        "mean(logits[{text}])",
        "mean(logits, 1)[{text}, 3]",
    ],
)
def test_a_goal_gives_a_text_what_it_gives_alone_or_is_refused(goal: str, language: Language) -> None:
    inputs = language.model.tokenize(TEXTS)
    for place, text in enumerate(TEXTS):
        alone = value(language, goal.format(text=0), language.model.tokenize(text))
        try:
            got: float | str = value(language, goal.format(text=place), inputs)
        except ValueError as refusal:
            got = str(refusal)
        reads_only_a_full_text = inputs["attention_mask"][place].all() and goal.startswith("logits[{")
        may_be_refused = isinstance(got, str) and not reads_only_a_full_text
        assert "padding" in got if may_be_refused else got == pytest.approx(alone, rel=1e-3)


def test_the_loss_of_whole_texts_needs_the_mask(language: Language) -> None:
    texts = [TEXTS[0], TEXTS[2] + " in the Paris cafe"]
    inputs = language.model.tokenize(texts)
    with pytest.raises(ValueError, match="attention_mask"):
        value(language, "cross_entropy(logits[:, :-1], input_ids[:, 1:])", inputs)
    next_ids = "where(attention_mask[:, :-1] * attention_mask[:, 1:], input_ids[:, 1:], -100)"
    goal = f"cross_entropy(logits[:, :-1], {next_ids})"
    rows = torch.cat([language.logits(text)[:-1] for text in texts])
    labels = torch.tensor([token for text in texts for token in language.ids(text)[1:]])
    assert value(language, goal, inputs) == pytest.approx(float(CROSS_ENTROPY(rows, labels)), rel=1e-4)


@pytest.mark.parametrize(
    "goal",
    [
        "cross_entropy(logits, said) + mean(norm(logits, axis=-1))",
        "mean(logits @ direction)",
        "mean(logits * direction)",
        "kl(reference, logits)",
        "mse(reference, logits)",
        "sum(reference * logits)",
        "sum(last(softmax(logits[..., 3], axis=1)))",
        "sum(logits * attention_mask[..., None] * mean(logits, axis=1, keepdims=true))",
        "sum(logits) / sum(attention_mask)",
    ],
)
def test_a_weight_elsewhere_does_not_excuse_a_sum_over_padding(goal: str, language: Language) -> None:
    inputs = language.model.tokenize(TEXTS, say=" the" if "said" in goal else ())
    shape = (*inputs["input_ids"].shape, len(language.tokenizer))
    arrays = {"direction": np.ones(shape[-1]), "reference": np.ones(shape)}
    with pytest.raises(ValueError, match="padding"):
        value(language, goal, inputs | {name: array for name, array in arrays.items() if name in goal})


@pytest.mark.parametrize(
    ("goal", "rows"),
    [
        ("sum(weights * logits[..., 3])", slice(None)),
        ("sum(logits[..., 3:4] * weights[..., None])", slice(None)),
        ("sum(where(weights > 0, logits[..., 3], 0))", slice(None)),
        ("sum(weights[:, None] @ logits[..., 3:4])", slice(None)),
        ("sum((position_ids > 0) * attention_mask * logits[..., 3])", slice(1, None)),
        (f"sum({IS_LAST} * attention_mask * logits[..., 3])", slice(-1, None)),
    ],
)
def test_weights_and_positions_pick_each_texts_own_tokens(goal: str, rows: slice, language: Language) -> None:
    inputs = language.model.tokenize(TEXTS)
    weights = {"weights": inputs["attention_mask"]} if "weights" in goal else {}
    want = sum(float(language.logits(text)[rows, 3].sum()) for text in TEXTS)
    assert value(language, goal, inputs | weights) == pytest.approx(want, rel=1e-3)


def test_an_assignment_does_not_read_padding(language: Language) -> None:
    padded, whole = (0, -1) if language.tokenizer.padding_side == "left" else (-1, 0)
    inputs = language.model.tokenize(TEXTS)

    def shifted(token: int) -> Any:
        model = language.model.with_assignment(f"logits = logits - logits[:, [{token}]]")
        return model.eval(inputs, device="cpu")["logits"]

    assert not shifted(whole)[:, whole].any()
    with pytest.raises(ValueError, match="padding"):
        shifted(padded)


@pytest.mark.parametrize("say", ["", " the Paris!"])
def test_an_assignment_can_begin_at_each_texts_last_token(say: str, language: Language) -> None:
    model = language.model.with_assignment("logits = logits + 5 * (said != -100)[..., None]")
    inputs = model.tokenize(TEXTS, say=say or ())
    got = model.eval(inputs, device="cpu")["logits"]
    for text, row, mask in zip(TEXTS, got, inputs["attention_mask"], strict=True):
        want = language.logits(text + say)[: -1 if say else None].clone()
        want[len(language.ids(text)) - 1 :] += 5
        np.testing.assert_allclose(row[mask == 1], want, atol=1e-3)
    goal = "cross_entropy(logits, said)"
    if say:
        loss = model.value_and_grad(goal, inputs, wrt="inputs_embeds", device="cpu")[0]
        assert loss == pytest.approx(language.loss_of_saying(say), rel=1e-4)
    else:
        with pytest.raises(ValueError, match="no class"):
            model.grad(goal, inputs, wrt="inputs_embeds", device="cpu")


def test_eval_gives_the_logits_of_what_is_said(language: Language) -> None:
    inputs = language.model.tokenize(TEXTS, say=" the Paris!")
    logits = torch.tensor(language.model.eval(inputs, device="cpu")["logits"])
    loss = CROSS_ENTROPY(logits.transpose(1, 2), torch.tensor(inputs["said"]).long())
    assert loss.item() == pytest.approx(language.loss_of_saying(" the Paris!"), rel=1e-4)
    with pytest.raises(ValueError, match="end of a text"):
        language.model.eval(inputs, tensors="last(logits)", device="cpu")


def test_what_is_said_is_not_taken_for_a_part_of_the_text(language: Language) -> None:
    inputs = language.model.tokenize(TEXTS[0], say=" the Paris!")
    with pytest.raises(ValueError, match="end of a text"):
        value(language, "cross_entropy(logits, said) + sum(last(logits))", inputs)
    with pytest.raises(ValueError, match="to be said"):
        language.model.optimize(inputs, minimize="cross_entropy(logits, said)", wrt="inputs_embeds", device="cpu")


def test_a_search_under_conditions_reads_texts_as_any_other(language: Language) -> None:
    model = language.model.with_variable("v", [0.0]).with_assignment("logits = logits * (1 + v)")
    options = {"subject_to": "v == 0", "bounds": {"v": (-1, 1)}, "device": "cpu"}
    found = model.optimize(model.tokenize(TEXTS, say=" the"), minimize="cross_entropy(logits, said)", **options)
    assert found.loss == pytest.approx(language.loss_of_saying(" the"), rel=1e-3)
    found = model.optimize(model.tokenize(TEXTS), minimize='sum(last(logits)[:, token(" Paris")])', **options)
    want = sum(float(language.logits(text)[-1, language.paris]) for text in TEXTS)
    assert found.loss == pytest.approx(want, rel=1e-3)


def test_only_what_is_said_counts_in_the_loss(language: Language) -> None:
    inputs = language.model.tokenize(TEXTS, say=" the Paris!")
    want = language.loss_of_saying(" the Paris!")
    assert value(language, "cross_entropy(logits, said)", inputs) == pytest.approx(want, rel=1e-4)
    inputs["said"] = np.where(inputs["said"] < 0, 0, inputs["said"])
    assert value(language, "cross_entropy(logits, said, ignore_index=0)", inputs) == pytest.approx(want, rel=1e-4)
    with pytest.raises(ValueError, match="every label"):
        value(language, "cross_entropy(logits, 0 * said - 100)", inputs)


@pytest.mark.parametrize("scores", ["logits[:, -1]", "last(logits)"])
def test_swaps_judge_the_next_token_without_padding(scores: str, tmp_path: Path) -> None:
    language = Language("gpt2", tmp_path)
    change(tmp_path / "tokenizer_config.json", pad_token=language.tokenizer.eos_token)
    model = backdrive.load(tmp_path)
    words = ["cafe", "vid", "covid", "the", "in"]
    answers = {int(language.logits(f"The {word}")[-1].argmax()) for word in words}
    answers.discard(int(language.logits("The Paris")[-1].argmax()))
    assert answers
    for target in answers:
        options = {"synonyms": {"Paris": words}, "scores": scores, "target": target, "device": "cpu"}
        found = model.swap_words(["The Paris"], 1, **options).texts[0].adversarial
        assert found
        assert language.logits(found)[-1].argmax() == target


def test_a_steering_vector_has_its_loss_in_transformers(language: Language) -> None:
    block = "transformer.h.0" if language.network.config.model_type == "gpt2" else "model.layers.0"
    steered = language.model.with_variable("v", np.zeros(language.network.config.hidden_size))
    steered = steered.with_assignment(f"{block} = {block} + v")
    inputs = steered.tokenize(TEXTS, say=" the Paris")
    done = steered.optimize(inputs, minimize="cross_entropy(logits, said)", steps=20, lr=0.1, device="cpu")
    assert done.loss < 0.9 * language.loss_of_saying(" the Paris")
    vector = torch.from_numpy(done.inputs["v"])
    with language.network.get_submodule(block).register_forward_hook(lambda _, __, hidden: hidden + vector):
        assert done.loss == pytest.approx(language.loss_of_saying(" the Paris"), rel=1e-4)


@pytest.mark.parametrize("head", ["CausalLM", "SequenceClassification"])
@pytest.mark.parametrize(("config", "side"), [(GPT2, "left"), (LLAMA, "left"), (LLAMA, "right")])
def test_a_text_gives_in_a_batch_what_it_gives_alone(config: Any, side: str, head: str, tmp_path: Path) -> None:
    tokenizer = transformers.GPT2Tokenizer(**vocabulary("bytes"), pad_token="<pad>", padding_side=side)
    tokenizer.save_pretrained(tmp_path)
    # The configuration names another token for padding than the tokenizer does.
    config = config | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.vocab["[PAD]"]}
    network = random_network(config, getattr(transformers, f"AutoModelFor{head}"))
    network.save_pretrained(tmp_path)
    model = backdrive.load(tmp_path)
    inputs = model.tokenize(TEXTS)
    for text, got, mask in zip(
        TEXTS, model.eval(inputs, device="cpu")["logits"], inputs["attention_mask"], strict=True
    ):
        want = network(torch.tensor([tokenizer(text).input_ids])).logits[0]
        assert distance(got[mask == 1] if head == "CausalLM" else got, want.numpy()) < 1e-4


def test_a_text_goes_on_without_the_token_that_would_end_it(tmp_path: Path) -> None:
    language = Language("llama", tmp_path)
    transformers.LlamaTokenizer(**vocabulary("letters"), add_bos_token=True, add_eos_token=True).save_pretrained(
        tmp_path
    )
    assert transformers.AutoTokenizer.from_pretrained(tmp_path)("the").tokens()[-1] == "</s>"
    language.model = backdrive.load(tmp_path)
    test_the_likeliest_tokens_follow_each_text_of_a_batch(language)
    test_only_what_is_said_counts_in_the_loss(language)
    test_text_explanations.test_a_whole_continuation_is_explained(language, " the Paris!")


def test_every_job_takes_what_is_said_exactly(tmp_path: Path) -> None:
    language = Language("gpt2", tmp_path)
    change(tmp_path / "tokenizer_config.json", add_prefix_space=True)
    said = backdrive.load(tmp_path).tokenize("the", say="Paris")["said"]
    assert said[said >= 0].tolist() == [language.tokenizer.vocab["Paris"]]

    transformers.BertTokenizer(**vocabulary("pieces")).save_pretrained(tmp_path)
    model = backdrive.load(tmp_path)
    for say, words in [(" ☃", "UNK"), (" THE", 'into " the"'), ("the", "leading space")]:
        with pytest.raises(ValueError, match=words):
            model.tokenize("the", say=say)
        with pytest.raises(ValueError, match=words):
            model.prompt("the{2}", say, device="cpu")
        with pytest.raises(ValueError, match=words):
            model.value_and_grad(f"sum(logits[..., token('{say}')])", model.tokenize("the"), wrt="inputs_embeds")


def test_an_adapter_is_refused_with_or_without_its_base(tmp_path: Path) -> None:
    write(tmp_path / transformers.utils.ADAPTER_CONFIG_NAME, {"peft_type": "LORA", "r": 4})
    with pytest.raises(NotImplementedError, match="merge_and_unload"):
        backdrive.load(tmp_path)
    random_network(LLAMA).save_pretrained(tmp_path)
    with pytest.raises(NotImplementedError, match="merge_and_unload"):
        backdrive.load(tmp_path)


def test_a_model_that_names_no_architecture_says_that_it_has_no_head(tmp_path: Path) -> None:
    save_with_tokenizer(LLAMA, tmp_path, of_bytes=True)
    change(tmp_path / "config.json", architectures=None)
    with pytest.warns(backdrive.Notice, match="architectures"):
        model = backdrive.load(tmp_path)
    assert list(model.eval(model.tokenize(TEXTS), device="cpu")) == ["last_hidden_state"]
