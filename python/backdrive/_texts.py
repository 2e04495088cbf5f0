"""What the jobs on texts take and return."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class NextToken:
    """A token that may follow a text.

    Attributes:
        id: Its number in the vocabulary.
        text: What it stands for, with the space before it.
        probability: The model's probability for it.
    """

    id: int
    text: str
    probability: float


@dataclass(frozen=True)
class Change:
    """One word that was swapped.

    Attributes:
        at: Where it begins in the given text.
        word: The word that stood there.
        stand_in: What stands in its place.
    """

    at: int
    word: str
    stand_in: str


@dataclass(frozen=True)
class SwappedText:
    """What became of one text. A class is given by its number.

    Attributes:
        text: The text as it was given.
        pair: Its second text, which stays as it is.
        label: Its true class or, without labels, the predicted one.
        predicted: The class that the model gives it.
        adversarial: The text that fools the model, or None. It is the text itself if that does so already.
        adversarial_class: The class that the model gives to that.
        swaps: How many words it has changed.
        changes: Those words, in their order.
        proven: Whether every choice of fewer swaps was tried or, if none was found, every choice.
        queries: How many texts the model was asked about.
    """

    text: str
    pair: str | None
    label: int
    predicted: int
    adversarial: str | None
    adversarial_class: int | None
    swaps: int | None
    changes: list[Change]
    proven: bool
    queries: int


@dataclass(frozen=True)
class Swapped:
    """The result of `Model.swap_words`.

    Attributes:
        texts: The texts in their order. If the job was stopped, only those that were finished.
        page: An HTML page that shows the changed words.
        report: What the command's `--report` holds.
    """

    texts: list[SwappedText]
    page: str = field(repr=False)
    report: dict[str, Any] = field(repr=False)


def swapped(page: str, report: dict[str, Any]) -> Swapped:
    def text(fields: dict[str, Any]) -> SwappedText:
        return replace(SwappedText(**fields), changes=[Change(**change) for change in fields["changes"]])

    return Swapped([text(fields) for fields in report["texts"]], page, report)


def listed(texts: str | Sequence[str]) -> list[str]:
    # To iterate over a table would give the names of its columns.
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise TypeError(
            f"the texts must be a list, not a {type(texts).__name__}; "
            'of a table, give each column by itself, such as table["text"] and labels=table["label"]'
        )
    items: list[Any] = [texts] if isinstance(texts, str) else list(texts)
    for number, item in enumerate(items, 1):
        if not isinstance(item, str):
            raise TypeError(f"text {number} of {len(items)} is {item!r}, which is no string")
    return items


def stand_ins(words: str | Iterable[str]) -> list[str]:
    """A set is sorted, since its own order changes from run to run."""
    return [words] if isinstance(words, str) else sorted(words) if isinstance(words, Set) else list(words)
