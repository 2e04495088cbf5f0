"""Swapped words against brute force with transformers, on a small BERT with random weights."""

import itertools
import re
from pathlib import Path
from typing import Any

import folders
import pandas as pd
import pytest
import torch
import transformers
from language_models import random_network

import backdrive

SYNONYMS = {
    "good": ["fine", "nice", "very fine"],
    "film": ["movie", "picture"],
    "slow": ["calm", "unhurried"],
    "story": ["tale", "plot"],
}
WORDS = ["a", "the", "is", "very", "un", "##hurried", "isn", "t", *",.'!<>", *SYNONYMS]
WORDS += ["fine", "nice", "movie", "picture", "calm", "tale", "plot"]
TEXTS = [
    f"{first}{middle}{last}"
    for first in ("a good film", "the story", "slow!")
    for middle, last in ((", ", "a slow story."), (" is ", "good"), (" isn't ", "a <film>"))
]


class Classifier:
    """It has three classes."""

    def __init__(self, folder: Path, pair: str | None = None) -> None:
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        self.tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})
        config = {"model_type": "bert", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        config |= {"num_attention_heads": 2, "vocab_size": len(tokens), "num_labels": 3}
        self.network = random_network(config, transformers.AutoModelForSequenceClassification)
        # Each class then wins somewhere among the texts.
        self.network.classifier.bias -= self.logits(TEXTS, pair).mean(0)
        self.network.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        self.model = backdrive.load(folder)

    def logits(self, texts: list[str], pair: str | None = None) -> Any:
        pairs = None if pair is None else [pair] * len(texts)
        return self.network(**self.tokenizer(texts, pairs, padding=True, return_tensors="pt")).logits

    def classes(self, texts: list[str], pair: str | None = None) -> list[int]:
        return list(self.logits(texts, pair).argmax(1).tolist())


@pytest.fixture(scope="module")
def classifier(tmp_path_factory: pytest.TempPathFactory) -> Classifier:
    return Classifier(tmp_path_factory.mktemp("classifier"))


def variants(text: str) -> dict[str, int]:
    """Every text that the synonyms make of this one, with its number of swaps."""
    pieces = re.split(r"(\w+)", text)
    choices = itertools.product(*([piece, *SYNONYMS.get(piece, [])] for piece in pieces))
    return {"".join(choice): sum(new != old for new, old in zip(choice, pieces, strict=True)) for choice in choices}


@pytest.mark.parametrize(("target", "pair"), [(None, None), (1, None), (None, "the plot")])
def test_the_swaps_are_the_fewest(target: int | None, pair: str | None, tmp_path: Path) -> None:
    classifier = Classifier(tmp_path, pair)
    done = classifier.model.swap_words(TEXTS, 2, synonyms=SYNONYMS, target=target, pair=pair or (), device="cpu")
    for text, answer in zip(TEXTS, done.texts, strict=True):
        counts = variants(text)
        classes = dict(zip(counts, classifier.classes(list(counts), pair), strict=True))
        fooling = [
            other for other, got in classes.items() if (got != classes[text] if target is None else got == target)
        ]
        assert answer.swaps == min((counts[other] for other in fooling if counts[other] <= 2), default=None)
        assert answer.proven
        if answer.adversarial is not None:
            assert (counts[answer.adversarial], classes[answer.adversarial]) == (answer.swaps, answer.adversarial_class)
            assert answer.adversarial in fooling
    assert len({answer.swaps for answer in done.texts}) > 1


def test_a_text_with_another_label_needs_no_swap(classifier: Classifier) -> None:
    (predicted,) = classifier.classes(TEXTS[:1])
    done = classifier.model.swap_words(TEXTS[0], 1, synonyms=SYNONYMS, labels=[(predicted + 1) % 3], device="cpu")
    assert (done.texts[0].swaps, done.texts[0].adversarial) == (0, TEXTS[0])


def test_without_synonyms_the_nearest_whole_words_stand_in(classifier: Classifier) -> None:
    whole = [word for word in WORDS if word.isalpha() and len(word) > 1]
    table = classifier.network.get_input_embeddings().weight[classifier.tokenizer.convert_tokens_to_ids(whole)]
    directions = torch.nn.functional.normalize(table)
    with pytest.warns(backdrive.Notice, match="nearest"):
        done = classifier.model.swap_words([text.capitalize() for text in TEXTS], 2, neighbors=3, device="cpu")
    changes = [change for answer in done.texts for change in answer.changes]
    assert changes
    for change in changes:
        nearest = (directions @ directions[whole.index(change.word.lower())]).topk(4).indices[1:]
        assert change.stand_in.lower() in [whole[place] for place in nearest]
        assert (change.stand_in.istitle(), change.word != "isn") == (change.word.istitle(), True)


def test_the_page_marks_the_changes_and_keeps_a_text_as_text(classifier: Classifier) -> None:
    done = classifier.model.swap_words(TEXTS, 2, synonyms=SYNONYMS, device="cpu")
    marked = re.findall("<del>(.*?)</del> <ins>(.*?)</ins>", done.page)
    assert marked == [(change.word, change.stand_in) for answer in done.texts for change in answer.changes]
    assert "&lt;" in done.page
    assert "<film>" not in done.page


def from_file(classifier: Classifier, path: Path, content: str) -> list[tuple[str, str | None, int]]:
    path.write_bytes(content.encode())
    done = classifier.model.swap_words(path, 1, synonyms=SYNONYMS, device="cpu")
    return [(answer.text, answer.pair, answer.label) for answer in done.texts]


@pytest.mark.parametrize(
    "header",
    [
        ("question", "sentence", "label"),
        ("question1", "question2", "is_duplicate"),
        ("#1 String", "#2 String", "Quality"),
        ("sentence1", "sentence2", "gold_label"),
        ("text", "text_pair", "labels"),
    ],
)
def test_the_columns_of_glue_are_pairs_and_labels(header: tuple[str, ...], classifier: Classifier, tmp_path: Path):
    rows = [("a good film", "the story", 2), ("the plot", "a slow tale", 0), ("a movie", "is fine", 1)]
    content = "".join("\t".join(map(str, row)) + "\n" for row in [header, *rows])
    assert from_file(classifier, tmp_path / "dev.tsv", content) == rows


def test_a_table_with_tabs_may_have_quotation_marks_as_text(classifier: Classifier, tmp_path: Path) -> None:
    rows = [('"a good film', None, 2), ("the story", None, 0), ('a "slow" tale"', None, 1)]
    content = "sentence\tlabel\n" + "".join(f"{text}\t{label}\n" for text, _, label in rows)
    assert from_file(classifier, tmp_path / "dev.tsv", content) == rows


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n\n"])
def test_a_line_is_a_text_however_it_ends(end: str, classifier: Classifier, tmp_path: Path) -> None:
    read = from_file(classifier, tmp_path / "texts.txt", end.join(TEXTS[:3]) + end)
    assert [text for text, _, _ in read] == TEXTS[:3]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "text,sentiment\na good film,1\nthe story,0\n", "`sentiment` holds only the model's classes"),
        ("a.csv", "text,answer,label\na good film,the story,1\nthe plot,a tale,0\n", "`answer` holds texts too"),
        ("a.csv", 'label,text\n1,"a good film\n0,the story\n2,the plot\n', "line 2: a cell begins with a quotation"),
        ("a.csv", "text,label\na good film,1\nthe story,7\n", "line 3: its label"),
        ("a.txt", "a good film\t1\nthe story\t0\n", "seem to hold a label"),
        ("a.txt", "1 a good film\n0 the story\n", "seem to hold a label"),
        ("a.txt", "a good film.@positive\nthe story;joy\n", "seem to hold a label"),
        ("a.txt", "a good film,1\nthe story,0\n", "seem to hold a label"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(name, content, words, classifier: Classifier, tmp_path: Path) -> None:
    with pytest.raises((ValueError, OSError), match=words):
        from_file(classifier, tmp_path / name, content)


def test_the_names_of_a_frames_columns_are_not_taken_for_its_texts(classifier: Classifier) -> None:
    frame = pd.DataFrame({"text": TEXTS[:2], "label": [2, 1]})
    with pytest.raises(TypeError, match="each column by itself"):
        classifier.model.swap_words(frame, 1, synonyms=SYNONYMS)
    done = classifier.model.swap_words(frame["text"], 1, labels=frame["label"], synonyms=SYNONYMS, device="cpu")
    assert [(answer.text, answer.label) for answer in done.texts] == list(zip(TEXTS[:2], [2, 1], strict=True))


@pytest.mark.parametrize("problem_type", ["multi_label_classification", "regression"])
def test_a_model_whose_answer_is_not_its_highest_score_is_refused(problem_type: str, tmp_path: Path) -> None:
    Classifier(tmp_path)
    folders.change(tmp_path / "config.json", problem_type=problem_type)
    with pytest.raises(NotImplementedError, match=problem_type):
        backdrive.load(tmp_path).swap_words(TEXTS, 1, synonyms=SYNONYMS, device="cpu")


def test_a_table_says_that_it_has_changed_a_text(classifier: Classifier, tmp_path: Path) -> None:
    with pytest.warns(backdrive.Notice, match="1 rows .* have a ' before"):
        classifier.model.swap_words(["-a good film", "a story"], 1, synonyms=SYNONYMS, out=tmp_path / "out.csv")
