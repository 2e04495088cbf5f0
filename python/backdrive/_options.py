"""The types of keyword arguments. The methods that take them say what they mean.

The crate's structs of options decide which there are. `tests/test_options.py` holds the types and docstrings to them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Literal, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from ._native import Progress

Names: TypeAlias = str | Sequence[str] | None
Side: TypeAlias = ArrayLike | str | None
File: TypeAlias = str | PathLike[str]


class Preprocess(TypedDict, total=False):
    pixel_max: float | None
    bgr: bool | None
    mean: ArrayLike | None
    std: ArrayLike | None
    layout: Literal["nchw", "nhwc"] | None
    crop: float | None
    classes: Sequence[str] | File | None
    seed: int | None


class Watch(TypedDict, total=False):
    progress: Callable[[Progress], object] | None


class Files(TypedDict, total=False):
    out: File | None
    report: File | None


class Job(Watch, Files, total=False):
    """What every whole job takes."""


class Design(Job, total=False):
    plot: File | None
    outputs: Names
    maximize: Names
    minimize: Names
    subject_to: Names
    fix: Names
    top: int | None
    starts: int | None
    seed: int | None


class Resume(Watch, total=False):
    checkpoint: File | None


class Fit(Resume, Files, total=False):
    plot: File | None
    sigma: float | Mapping[str, float] | None
    draws: int | None
    chains: int | None
    patience: int | None
    seed: int | None


class Rule(TypedDict, total=False):
    optimizer: Literal["adam", "adam-keras", "sgd", "sign", "lbfgs"] | None
    lr: float | None
    beta1: float | None
    beta2: float | None
    epsilon: float | None
    momentum: float | None
    history: int | None


class Compile(Rule, total=False):
    minimize: str | None
    maximize: str | None
    wrt: Names
    bounds: Mapping[str, tuple[Side, Side]] | None
    linf: Mapping[str, float] | None
    l2: Mapping[str, float] | None
    keep_best: bool | None
    tolerance: float | None


class Step(Compile, total=False):
    steps: int | None


class Optimize(Step, Resume, Files, total=False):
    subject_to: Names
    plot: File | None


class Attack(TypedDict, total=False):
    norm: Literal["linf", "l2", "l1"] | None
    method: Literal["auto", "fgsm", "pgd", "apgd", "square"] | None
    steps: int | None
    restarts: int | None
    target: int | str | None
    confidence: float | None
    eight_bit: bool | None
    seed: int | None
    scores: str | None
    wrt: Names
    bounds: tuple[float | None, float | None] | None
    input_bounds: Mapping[str, tuple[ArrayLike, ArrayLike]] | None
    targets: Sequence[int] | Sequence[str] | File | None
    mask: ArrayLike | File | None
    class_axis: int | None


class AttackJob(Attack, Resume, Files, total=False):
    plot: File | None
    sheet: File | None


class Averaged(Attack, Resume, Files, total=False):
    universal: bool | None
    patch: int | None
    per_pixel: bool | None
    shift: float | None
    scale: float | None
    turn: float | None
    noise: float | None
    draws: int | None


class Falsify(Job, total=False):
    timeout: float | None
    seed: int | None


class Swaps(Job, total=False):
    synonyms: Mapping[str, Iterable[str]] | File | None
    neighbors: int | None
    width: int | None
    pair: str | Sequence[str] | None
    labels: ArrayLike | File | None
    target: int | str | None
    scores: str | None


class Explain(Job, total=False):
    class_axis: int | None
    baseline_token: str | None
    pair: str | None
    say: str | None
    chat: bool | None
    faithfulness: bool | None
    target: int | str | None
    wrt: Names
    scores: str | None
    layer: str | None
    baseline: float | None
    baselines: Mapping[str, ArrayLike] | None
    steps: int | None
    noise: float | None
    seed: int | None


class Prompt(Resume, Files, total=False):
    method: Literal["search", "soft"] | None
    chat: bool | None
    may_copy: bool | None
    steps: int | None
    timeout: float | None
    candidates: int | None
    lr: float | None
    seed: int | None


class Dream(Resume, Files, total=False):
    channels: int | Sequence[int] | None
    photo: ArrayLike | File | None
    size: int | None
    steps: int | None
    octaves: int | None
    lr: float | None
    seed: int | None


class Style(Rule, Resume, Files, total=False):
    size: int | None
    first_size: int | None
    steps: int | None
    strength: float | None
    scale: float | None
    smoothness: float | None
    keep_colors: bool | None
    start: Literal["content", "noise"] | ArrayLike | File | None
    style_layers: Names
    content_layers: Names
    seed: int | None
