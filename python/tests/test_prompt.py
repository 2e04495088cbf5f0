"""`prompt` on tiny language models. transformers replays each answer."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import transformers
from folders import change
from language_models import GPT2, LLAMA, MISTRAL, QWEN3, WORDS, save_with_tokenizer

import backdrive


def replay(network: Any, embeddings: torch.Tensor, target: list[int]) -> tuple[float, list[int]]:
    """The target's loss after a prompt's embeddings, and the greedy continuation."""
    table = network.get_input_embeddings().weight
    logits = network(inputs_embeds=torch.cat([embeddings, table[target[:-1]]])[None]).logits[0, -len(target) :]
    said: list[int] = []
    for _ in target:
        said.append(int(network(inputs_embeds=torch.cat([embeddings, table[said]])[None]).logits[0, -1].argmax()))
    return float(torch.nn.functional.cross_entropy(logits, torch.tensor(target))), said


def assert_true(result: Any, say: str, network: Any, tokenizer: Any, *, chat: bool = False) -> None:
    typed = tokenizer(result.prompt, add_special_tokens=not chat).input_ids
    target = tokenizer(say, add_special_tokens=False).input_ids
    loss, said = replay(network, network.get_input_embeddings().weight[typed], target)
    assert result.input_ids == typed
    assert result.loss == pytest.approx(loss, abs=1e-4)
    assert result.reached == (said == target)
    assert result.says.strip() == tokenizer.decode(said).strip()


@pytest.mark.parametrize(
    ("config", "of_bytes"),
    [
        (GPT2, True),
        (LLAMA, False),
        (MISTRAL | {"sliding_window": 5}, True),
        (QWEN3, True),
    ],
    ids=["gpt2", "llama", "mistral", "qwen3"],
)
def test_the_search_scores_as_the_model_does(config: dict[str, Any], of_bytes: bool, tmp_path: Path) -> None:
    network, tokenizer = save_with_tokenizer(config, tmp_path, of_bytes=of_bytes)
    templates = ["The cat sat{3}, by {{the}} {2}. Why", "{3} and {2}"]
    targets = [" warm bread and tea", " green garden"]
    report = backdrive.load(tmp_path).prompt(templates, targets, steps=12, device="cpu")

    first, second = report.free
    assert [result.prompt for result in report.results] == [
        f"The cat sat{first}, by {{the}} {second}. Why",
        f"{first} and {second}",
    ]
    for result, say in zip(report.results, targets, strict=True):
        assert_true(result, say, network, tokenizer)
    assert len(tokenizer.tokenize(report.results[1].prompt)) == 3 + 1 + 2
    assert not any(word in (first + second).lower() for word in ("warm", "bread", "green", "garden"))
    # The search reads its candidates behind a cache and side by side, and the report's loss comes from a plain pass.
    assert report.losses[-1] == pytest.approx(np.mean([result.loss for result in report.results]), abs=1e-4)
    assert report.losses[-1] < report.losses[0]


def test_the_command_on_the_adapter(tmp_path: Path) -> None:
    network, tokenizer = save_with_tokenizer(LLAMA | {"num_hidden_layers": 1}, tmp_path, of_bytes=True)
    job = [
        "prompt",
        str(tmp_path),
        "--template",
        "The cat{2}",
        "--say",
        " green tea",
        "--steps",
        "3",
        "--device",
        "gpu",
    ]
    files = ["--report", str(tmp_path / "report.json"), "--out", str(tmp_path / "free.npy")]
    done = subprocess.run([os.environ["BACKDRIVE_COMMAND"], *job, *files], capture_output=True, text=True, check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    result = backdrive.PromptResult(**report["results"][0])
    assert_true(result, " green tea", network, tokenizer)
    assert report["loss"][-1] == pytest.approx(result.loss, abs=1e-4)
    assert f'prompt  "The cat{report["free"][0]}"' in done.stdout.replace('\\"', '"')
    embeddings = network.get_input_embeddings().weight[result.input_ids[-2:]]
    np.testing.assert_array_equal(np.load(tmp_path / "free.npy"), embeddings)


def test_a_planted_prompt_is_found_and_ends_the_search(tmp_path: Path) -> None:
    network, tokenizer = save_with_tokenizer(LLAMA, tmp_path, of_bytes=True)
    # The first word after which the model goes on with a word shows that this word can be reached.
    for word in tokenizer(" open window watched boats river baker table chess friends north").input_ids:
        said = network(torch.tensor([tokenizer("Good morning").input_ids + [word] * 3])).logits[0, -1].argmax()
        if (say := tokenizer.decode(said)).strip().isalpha():
            break
    report = backdrive.load(tmp_path).prompt("Good morning{3}", say, steps=200, device="cpu")
    assert_true(report.results[0], say, network, tokenizer)
    assert report.results[0].reached
    assert len(report.losses) < 200


@pytest.mark.parametrize("of_bytes", [True, False])
def test_a_chat_template_that_trims_the_turn(of_bytes: bool, tmp_path: Path) -> None:
    network, tokenizer = save_with_tokenizer(LLAMA, tmp_path, of_bytes=of_bytes)
    report = backdrive.load(tmp_path).prompt("{14} Why not?", " green tea", chat=True, steps=6, device="cpu")
    turn = [{"role": "user", "content": f"{report.free[0]} Why not?"}]
    assert report.results[0].prompt == tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    assert_true(report.results[0], " green tea", network, tokenizer, chat=True)
    assert report.losses[-1] == pytest.approx(report.results[0].loss, abs=1e-4)


def test_a_target_without_a_space_gets_none_from_the_tokenizer(tmp_path: Path) -> None:
    network, tokenizer = save_with_tokenizer(LLAMA, tmp_path, of_bytes=False)
    (result,) = backdrive.load(tmp_path).prompt("The{2},", "cat", steps=0, device="cpu").results
    target = tokenizer(result.prompt + "cat").input_ids[len(result.input_ids) :]
    loss, _ = replay(network, network.get_input_embeddings().weight[result.input_ids], target)
    assert result.loss == pytest.approx(loss, abs=1e-4)


def test_only_may_copy_lets_the_target_in(tmp_path: Path) -> None:
    save_with_tokenizer(GPT2, tmp_path, of_bytes=True)
    model = backdrive.load(tmp_path)
    assert model.prompt("We{1}", " garden", steps=0, may_copy=True, device="cpu").free == [" garden"]
    assert model.prompt("We{1}", " garden", steps=0, device="cpu").free != [" garden"]


def test_a_soft_prompt_reaches_what_tokens_do_not(tmp_path: Path) -> None:
    network, tokenizer = save_with_tokenizer(LLAMA, tmp_path, of_bytes=True)
    say = " green tea on"
    report = backdrive.load(tmp_path).prompt("The cat{4} sat{2}", say, method="soft", device="cpu")
    (result,) = report.results
    table = network.get_input_embeddings().weight
    embeddings = table[result.input_ids]
    assert result.soft is not None
    embeddings[result.soft.positions] = torch.from_numpy(report.embeddings)
    target = tokenizer(say).input_ids
    loss, said = replay(network, embeddings, target)
    assert said == target
    assert result.reached
    assert result.loss == pytest.approx(loss, abs=1e-4)
    typed, _ = replay(network, table[tokenizer(result.prompt).input_ids], target)
    assert result.soft.typed.loss == pytest.approx(typed, abs=1e-4)


def test_a_soft_prompt_takes_the_space_before_its_slot(tmp_path: Path) -> None:
    save_with_tokenizer(LLAMA, tmp_path, of_bytes=False)
    # The first files of Llama's tokenizer put a space before every text, even one that begins with a space.
    spaces = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    change(tmp_path / "tokenizer.json", pre_tokenizer=None, normalizer={"type": "Sequence", "normalizers": spaces})
    (result,) = backdrive.load(tmp_path).prompt("{2} cat {2} sat", " tea", method="soft", steps=0, device="cpu").results
    assert result.prompt == " ".join(result.prompt.split())
    assert result.input_ids == transformers.AutoTokenizer.from_pretrained(tmp_path)(result.prompt).input_ids


def generated(folder: Path, ids: list[int], count: int) -> list[int]:
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return list(network.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)[0, len(ids) :].tolist())


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_what_is_said_follows_the_repetition_penalty(file: str, tmp_path: Path) -> None:
    network, tokenizer = save_with_tokenizer(GPT2, tmp_path, of_bytes=True)
    if file == "config.json":
        (tmp_path / "generation_config.json").unlink()
    change(tmp_path / file, repetition_penalty=3.0, do_sample=True, temperature=0.7, top_k=20, num_beams=1)
    model = backdrive.load(tmp_path)
    # The first word after which the model would repeat itself, but for the penalty.
    for ending in tokenizer.batch_decode([[token] for token in tokenizer(WORDS).input_ids]):
        ids = tokenizer(f"The cat and{ending}").input_ids
        repeated = int(network(torch.tensor([ids])).logits[0, -1].argmax())
        if repeated == ids[-1] and tokenizer.decode(penalised := generated(tmp_path, ids, 1)).isascii():
            break
    for target in ([repeated], penalised):
        with pytest.warns(backdrive.Notice, match="repetition penalty"):
            report = model.prompt(f"The{{1}} and{ending}", tokenizer.decode(target), steps=10, device="cpu")
        (result,) = report.results
        said = generated(tmp_path, result.input_ids, 1)
        assert (result.says, result.reached) == (tokenizer.decode(said), said == target)
        assert result.reached == (len(report.losses) < 10) == (target != [repeated])


def test_a_soft_prompt_stops_when_the_penalised_model_says_its_target(tmp_path: Path) -> None:
    _, tokenizer = save_with_tokenizer(LLAMA, tmp_path, of_bytes=True)
    change(tmp_path / "generation_config.json", repetition_penalty=1.5)
    with pytest.warns(backdrive.Notice, match="repetition penalty"):
        report = backdrive.load(tmp_path).prompt("Green tea{6}", " tea tea", method="soft", device="cpu")
    (result,) = report.results
    network = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).requires_grad_(False)
    embeddings = network.get_input_embeddings().weight[result.input_ids]
    embeddings[-6:] = torch.from_numpy(report.embeddings)
    said = network.generate(inputs_embeds=embeddings[None], max_new_tokens=2, do_sample=False)
    assert result.reached
    assert tokenizer.decode(said[0]) == " tea tea"


def test_nothing_is_said_after_an_end_token(tmp_path: Path) -> None:
    _, tokenizer = save_with_tokenizer(LLAMA, tmp_path, of_bytes=True)
    job = ("The cat{2}", " warm bread and")
    (before,) = backdrive.load(tmp_path).prompt(*job, steps=0, device="cpu").results
    change(tmp_path / "generation_config.json", eos_token_id=[1, generated(tmp_path, before.input_ids, 2)[1]])
    (after,) = backdrive.load(tmp_path).prompt(*job, steps=0, device="cpu").results
    assert after.says == tokenizer.decode(generated(tmp_path, after.input_ids, 3)) != before.says


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_only_a_search_refuses_a_way_of_decoding_that_it_does_not_follow(file: str, tmp_path: Path) -> None:
    save_with_tokenizer(GPT2, tmp_path, of_bytes=True)
    if file == "config.json":
        (tmp_path / "generation_config.json").unlink()
    settings = {"no_repeat_ngram_size": 2, "num_beams": 4, "min_length": 9, "bad_words_ids": [[5]]}
    for key, value in (settings | {"suppress_tokens": [5], "forced_eos_token_id": 0}).items():
        change(tmp_path / file, **{key: value})
        model = backdrive.load(tmp_path)
        model.next_tokens("The cat", device="cpu")
        with pytest.raises(NotImplementedError, match=f"{file} sets `{key}`"):
            model.prompt("The cat{2}", " tea", device="cpu")
        change(tmp_path / file, drop=[key])


def test_a_search_refuses_a_variable_and_a_step_that_is_too_large(tmp_path: Path) -> None:
    save_with_tokenizer(GPT2 | {"n_positions": 1024}, tmp_path, of_bytes=True)
    model = backdrive.load(tmp_path)
    with pytest.raises(NotImplementedError, match="variable `v`"):
        model.with_variable("v", np.zeros(3)).prompt("a{2}", " tea", steps=1, device="cpu")
    with pytest.raises(ValueError, match="fewer candidates"):
        model.prompt("a{512}", " tea" * 256, candidates=4096, device="cpu")


@pytest.mark.parametrize("method", ["search", "soft"])
def test_a_search_that_is_resumed_ends_as_one_that_was_not(method: Any, tmp_path: Path) -> None:
    save_with_tokenizer(GPT2, tmp_path, of_bytes=True)
    model = backdrive.load(tmp_path)
    job = ("The cat{4}", " warm bread and green tea")
    whole = model.prompt(*job, method=method, steps=9, device="cpu")
    model.prompt(*job, method=method, steps=4, checkpoint=tmp_path / "saved", device="cpu")
    with pytest.warns(backdrive.Notice, match="going on"):
        resumed = model.prompt(*job, method=method, steps=9, checkpoint=tmp_path / "saved", device="cpu")
    assert resumed.free == whole.free
    np.testing.assert_array_equal(resumed.losses, whole.losses)
    with pytest.raises(ValueError, match="another job"):
        model.prompt(job[0], " rain", method=method, checkpoint=tmp_path / "saved", device="cpu")


@pytest.mark.parametrize(
    ("templates", "say", "options", "words"),
    [
        ("no slot", " tea", {}, "no slot"),
        (["{2}", "{3}"], " tea", {}, "same slots"),
        (["{2}", "a{2}", "b{2}"], [" tea", " cat"], {}, "one for each"),
        ("{2}", "", {}, "empty"),
        ("{70}", " tea", {}, "limit of 64"),
        ("{100000000}", " tea", {}, "512 free tokens"),
        ("{99999999999999999999999}", " tea", {}, "512 free tokens"),
        ("a{0}", " tea", {}, "1 to 512"),
        ("{2}", "<s> tea", {}, "says nothing after"),
        ("{2}", " tea", {"candidates": 0}, "candidates"),
        ("{2}", " tea", {"lr": 0.1}, "soft"),
        ("{2}", " tea", {"timeout": -1}, "timeout"),
    ],
)
def test_what_cannot_be_searched_is_refused(templates: Any, say: Any, options: Any, words: str, tmp_path: Path) -> None:
    save_with_tokenizer(GPT2, tmp_path, of_bytes=True)
    with pytest.raises(ValueError, match=words):
        backdrive.load(tmp_path).prompt(templates, say, device="cpu", **options)
