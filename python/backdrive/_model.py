"""A model, and the jobs that start from it."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from . import _native, _options
from ._arrays import Array, Inputs, Sources, by_name, namer, sources
from ._attack import Attacked, Attacker, Fooled, attacked, class_labels
from ._device import DeviceLike, opened
from ._fit import Posterior, posterior
from ._function import Function
from ._options import File
from ._photos import as_photo
from ._prompt import Prompted, prompted
from ._results import Answer, Cost, DataSet, Dreamed, Explanation, KernelTime, Optimized, Styled, TensorInfo, Tuned
from ._run import Run
from ._tables import Designed, Rows, array_limits, cells, designed, variable_cells
from ._texts import NextToken, Swapped, listed, stand_ins, swapped

_Recipe: TypeAlias = tuple[Callable[..., "Model"], tuple[object, ...]]


class Model:
    """A trained network with frozen weights, from `load` or `from_torch`. Threads may share it.

    These arguments mean the same in every method that has them:

    - `inputs`: array-likes by name, or one alone for a model with one input. An array that is no input of the model
      is data for the goal or the bounds. A missing batch axis is added. A `Path` may take the place of any array, and
      a path or a string that of them all: see `read`.
    - `wrt`: the name or names of the inputs to work on; by default every floating-point input.
    - `device`: "auto", "gpu", "cpu" or a `Device`.
    - `progress`: called with a `Progress` about ten times a second. If it raises `StopIteration`, the job returns its
      result so far.
    - `checkpoint`: a file that is saved every few seconds and on Ctrl-C, and resumed from if it exists.
    - `out`: a file for the result, as for the command's `--out`. `report` is one for the job's figures as JSON, and
      `plot` one for a chart. A job that was stopped writes only files that do not exist yet.

    A model is pickled as its source, so one from a path needs that path wherever it is unpickled.
    """

    def __init__(self, source: str | bytes, preprocess: _options.Preprocess) -> None:
        keywords: dict[str, Any] = dict(preprocess)
        for name in ("mean", "std"):
            keywords[name] = None if keywords.get(name) is None else np.ravel(keywords[name])
        if isinstance(keywords.get("classes"), str | os.PathLike):
            keywords["class_file"] = keywords.pop("classes")
        self._model = _native.Model(source, keywords)
        is_path = isinstance(source, str) and not source.startswith("hf:")
        self._recipe: _Recipe = Model, (os.path.abspath(source) if is_path else source, preprocess)

    def __reduce__(self) -> "_Recipe":
        return self._recipe

    def __repr__(self) -> str:
        inputs, outputs = ([tensor.name for tensor in side] for side in (self.inputs, self.outputs))
        return f"<backdrive.Model {self._model.name()}: {inputs} -> {outputs}>"

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs, as the model declares them."""
        return [TensorInfo(*info) for info in self._model.inputs()]

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs, as the model declares them."""
        return [TensorInfo(*info) for info in self._model.outputs()]

    @property
    def tensor_names(self) -> list[str]:
        """The names of the inputs and of every tensor that is computed, in the order in which they are."""
        return self._model.tensor_names()

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, if the model or its configuration gives them."""
        return self._model.class_names()

    @property
    def sampling_rate(self) -> int | None:
        """The frames a second of the sound that the model takes, if its configuration says so."""
        return self._model.sampling_rate()

    def tokenize(
        self,
        text: str | Sequence[str],
        pair: str | Sequence[str] = (),
        *,
        say: str | Sequence[str] = (),
        chat: bool = False,
    ) -> dict[str, Array]:
        """The inputs for a text, or a padded batch for several, from the tokenizer that came with the model.

        `pair` is the second text of each, as for a cross-encoder. `say` is what a language model should say after
        each, and adds the labels for `cross_entropy(logits, said)`. A single one in any of the three goes with all.
        With `chat`, each text is the user's turn in the model's chat template.
        """
        return self._model.tokenize(listed(text), listed(pair), listed(say), chat)

    def next_tokens(
        self, text: str | Sequence[str], count: int = 5, *, chat: bool = False, device: DeviceLike = "auto"
    ) -> list[list[NextToken]]:
        """For each text, the tokens that a language model finds likeliest after it."""
        inputs = self.tokenize(text, chat=chat)
        logits = self.eval(inputs, tensors="logits", device=device)["logits"]
        likeliest = self._model.likeliest_tokens(logits, inputs.get("attention_mask"), count)
        return [[NextToken(**token) for token in tokens] for tokens in likeliest]

    def chat(self, message: str) -> str:
        """The text that a chat model reads when a user says `message`, up to where its answer begins."""
        return self._model.chat(message)

    def token_ids(self, text: str) -> list[int]:
        """The numbers of a text's tokens, without those that the tokenizer would put around it."""
        return self._model.token_ids(text)

    def detokenize(self, ids: ArrayLike) -> str:
        """What tokens stand for in the middle of a text, so that a first word keeps the space before it."""
        return self._model.detokenize([int(number) for number in np.ravel(ids)])

    def read(self, inputs: Sources) -> dict[str, Array]:
        """The arrays in a file or a folder, or in one for each name, exactly as the command's `--input` reads them.

        A picture or a folder of them is cropped and resized as the model wants, sound is resampled, and the rows of a
        .csv or .xlsx table are samples. An .npy or .npz file gives its arrays as they are.
        """
        return self._model.read(sources(self._model, inputs))

    def read_set(self, inputs: Sources, labels: File | None = None) -> DataSet:
        """`read` for samples with labels, as `attack` finds them.

        The labels are an array or a column called "label", the folders that the pictures lie in, or the file `labels`.
        """
        found = self._model.read_set(labels, sources(self._model, inputs))
        classes = None if found["labels"] is None else np.array(found["labels"], np.int64)
        return DataSet(found["inputs"], classes, found["files"])

    def write(self, path: File, arrays: Inputs, like: Sources | None = None) -> None:
        """Writes arrays by name in the format of the extension: .npz, .npy, .csv, .wav or a picture's.

        One sample of an input is written so that the model reads it as the same array again, and a batch of pictures as
        a contact sheet. `like` is the file that it was made from, which gives a picture its margin and sound its rate.
        """
        originals = {} if like is None else sources(self._model, like)
        self._model.write(path, {"inputs": by_name(self._model, arrays)}, originals)

    def frame(self, photo: ArrayLike | File) -> Array:
        """The input for a photo, resized and cropped as the model's processor does it: a batch of one, in 0..1.

        `photo` is a path, one of Pillow's, or an array of [height, width, channels] in 0..1 or of bytes.
        """
        return self._model.frame(as_photo(photo))

    def unframe(self, sample: ArrayLike, original: ArrayLike | File | None = None) -> Array:
        """The photo to save for an input such as `frame` gives, as [height, width, channels] in 0..1.

        It has the margin that the processor crops, from the `original` photo or else from its own edge, so that the
        model sees exactly `sample` of it.
        """
        return self._model.unframe(sample, None if original is None else as_photo(original))

    def listen(self, sound: ArrayLike, rate: int) -> Array:
        """The input for [channels, frames] of sound in -1..1: mixed down, and resampled to `sampling_rate`."""
        return self._model.listen(sound, rate)

    def then(
        self, name: str, other: "Model", span: tuple[float, float] | None = None, via: str | None = None
    ) -> "Model":
        """This model's first output fed to `other`, whose tensors are called "NAME.TENSOR".

        `via`, an expression such as "resize(picture, 224)", is fed in the place of that output.
        `span`, such as `(-1, 1)`, is mapped to 0..1 on the way. Without it, pictures in another range are refused.
        """
        first = self._model if via is None else self._model.via(via)
        return _made(first.then(name, other._model, span), (Model.then, (self, name, other, span, via)))

    def with_variable(self, name: str, start: ArrayLike) -> "Model":
        """The model with a further unknown, such as a steering vector, which all samples share.

        It has the value `start`, such as `np.zeros(768)`, unless an input has its name. `grad` and `optimize` work on
        the variables unless `wrt` says otherwise.
        """
        return _made(self._model.with_variable(name, start), (Model.with_variable, (self, name, np.array(start))))

    def with_assignment(self, assignment: str) -> "Model":
        """The model with a tensor changed for all that read it, as by "transformer.h.3 = transformer.h.3 + v"."""
        return _made(self._model.with_assignment(assignment), (Model.with_assignment, (self, assignment)))

    def beside(self, name: str, other: "Model") -> "Model":
        """This model's first input fed to `other` too, whose tensors are called "NAME.TENSOR"."""
        return _made(self._model.beside(name, other._model), (Model.beside, (self, name, other)))

    def function(self, tensors: _options.Names = None, *, device: DeviceLike = "auto") -> Function:
        """The model's outputs, or any `tensors` in it, as a compiled function with derivatives."""
        names = [tensors] if isinstance(tensors, str) else list(tensors or [])
        return Function(_native.Layer(self._model, opened(device), [tensor.name for tensor in self.inputs], names))

    def compile_eval(
        self, example: Inputs, *, tensors: _options.Names = None, device: DeviceLike = "auto"
    ) -> Callable[[Inputs], dict[str, Array]]:
        """Compiles `eval`, to be called on inputs like `example`, in one thread at a time.

        An array that a call leaves out is the example's. Other shapes are compiled when they first come.
        """
        named = namer(self._model)
        compiled = _native.Forward(self._model, opened(device), {"inputs": named(example), "tensors": tensors})
        return lambda inputs: compiled(named(inputs))

    def compile_grad(
        self, goal: str, example: Inputs, *, wrt: _options.Names = None, device: DeviceLike = "auto"
    ) -> Callable[[Inputs], tuple[float, dict[str, Array | None]]]:
        """Compiles `value_and_grad`, as `compile_eval` does `eval`."""
        named = namer(self._model)
        compiled = _native.Goal(self._model, opened(device), {"inputs": named(example), "goal": goal, "wrt": wrt})
        return lambda inputs: compiled(named(inputs))

    def eval(
        self,
        inputs: Sources,
        *,
        tensors: _options.Names = None,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Job],
    ) -> dict[str, Array]:
        """Computes the model's outputs or, with `tensors`, any tensors inside it."""
        return _native.evaluate(self._model, opened(device), self._given(inputs, **options, tensors=tensors))

    def grad(
        self,
        goal: str,
        inputs: Sources,
        *,
        wrt: _options.Names = None,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Job],
    ) -> dict[str, Array | None]:
        """The gradient of `goal`, such as "sum(z)", for each input. It is None where the goal does not depend on it."""
        return _native.gradient(self._model, opened(device), self._given(inputs, **options, goal=goal, wrt=wrt))[1]

    def value_and_grad(
        self,
        goal: str,
        inputs: Sources,
        *,
        wrt: _options.Names = None,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Job],
    ) -> tuple[float, dict[str, Array | None]]:
        """The value of `goal`, and what `grad` returns."""
        return _native.gradient(self._model, opened(device), self._given(inputs, **options, goal=goal, wrt=wrt))

    def jacobian(
        self,
        tensor: str,
        inputs: Sources,
        *,
        wrt: _options.Names = None,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Job],
    ) -> dict[str, Array]:
        """The derivatives of `tensor` for each input, in the tensor's shape followed by the input's."""
        return _native.jacobian(self._model, opened(device), self._given(inputs, **options, tensor=tensor, wrt=wrt))

    def hessian(
        self,
        goal: str,
        inputs: Sources,
        *,
        wrt: _options.Names = None,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Job],
    ) -> dict[str, Array]:
        """The second derivatives of `goal`: for each input an array of its shape twice, and for a pair one as "a,b"."""
        return _native.hessian(self._model, opened(device), self._given(inputs, **options, goal=goal, wrt=wrt))

    def hvp(
        self,
        goal: str,
        inputs: Sources,
        vectors: Mapping[str, ArrayLike] | ArrayLike,
        *,
        wrt: _options.Names = None,
        device: DeviceLike = "auto",
    ) -> dict[str, Array]:
        """The product of the Hessian of `goal` with `vectors`, which are by input. One that is left out is zeros."""
        keywords = self._given(inputs, goal=goal, wrt=wrt, vectors=self._vectors(vectors, wrt))
        return _native.hvp(self._model, opened(device), keywords)

    def jvp(
        self,
        tensor: str,
        inputs: Sources,
        vectors: Mapping[str, ArrayLike] | ArrayLike,
        *,
        wrt: _options.Names = None,
        device: DeviceLike = "auto",
    ) -> Array:
        """Forward mode: how `tensor` changes as the inputs move along `vectors`, which are as for `hvp`."""
        keywords = self._given(inputs, tensor=tensor, wrt=wrt, vectors=self._vectors(vectors, wrt))
        return _native.jvp(self._model, opened(device), keywords)

    def _vectors(self, vectors: Mapping[str, ArrayLike] | ArrayLike, wrt: _options.Names) -> Mapping[str, ArrayLike]:
        """By name. A lone array is for the one input that is differentiated by."""
        if isinstance(vectors, Mapping):
            return vectors
        names = [wrt] if isinstance(wrt, str) else wrt or [tensor.name for tensor in self.inputs if tensor.is_floating]
        if len(names) != 1:
            raise ValueError(f"give the vectors by name, since they may be for any of {list(names)}")
        return {names[0]: vectors}

    def optimize(
        self, inputs: Sources, *, device: DeviceLike = "auto", **options: Unpack[_options.Optimize]
    ) -> Optimized:
        """Changes the inputs so as to lower or raise a goal.

        Keyword Args:
            minimize: The goal, such as "cross_entropy(probabilities, 3)". Give this or `maximize`.
            maximize: The goal, to be raised.
            steps: 100 by default.
            optimizer: "adam" (the default), "adam-keras", "sgd", "sign" or "lbfgs".
            lr: The learning rate. By default 0.01, times the size of each element that is far from 1. Adam also takes
                `beta1`, `beta2` and `epsilon`, SGD `momentum`, and L-BFGS `history`.
            linf: By input, how far any element may move from its start.
            l2: By input, the Euclidean distance that each sample may move from its start.
            bounds: By input, `(low, high)`. A side is a number, an array, the name of an array in `inputs`, or None.
            keep_best: Whether to return each sample's best iterate rather than its last.
            tolerance: Stops each sample once its loss has stayed within this share of its size for 10 steps.
                `steps` is then the most.
            subject_to: Conditions such as "y <= 1", which hold for each element. The job is then searched as a design
                is, within `bounds` or `linf`, and has no rule or steps.

        It also takes `wrt`, `progress`, `checkpoint`, `out`, `report` and `plot`, which draws the losses.
        """
        return Optimized(**_native.optimize(self._model, opened(device), self._bounded(inputs, **options)))

    def compile(self, inputs: Sources, *, device: DeviceLike = "auto", **options: Unpack[_options.Compile]) -> Run:
        """Compiles an optimisation to step by hand. It takes the goal, rule and constraints of `optimize`."""
        return Run(_native.Run(self._model, opened(device), self._compiled(inputs, **options)))

    def tune(self, inputs: Sources, *, device: DeviceLike = "auto", **options: Unpack[_options.Compile]) -> list[Tuned]:
        """Times the ways to compute a job's products on a hardware GPU, and keeps the fastest for later jobs.

        It takes the job as `compile` does. The last bits of a result may change with each tuning, and only then.
        """
        products = _native.tune(self._model, opened(device), self._compiled(inputs, **options))
        return [Tuned(**fields) for fields in products]

    def cost(self, inputs: Sources, *, device: DeviceLike = "auto", **options: Unpack[_options.Step]) -> Cost:
        """The work and memory of one step of `optimize` with these options or, with none, of `eval`. Nothing is run."""
        keywords = self._bounded(inputs, **options, has_goal=bool(options))
        return Cost(**_native.cost(self._model, opened(device), keywords))

    def profile(
        self, inputs: Sources, *, device: DeviceLike = "auto", **options: Unpack[_options.Step]
    ) -> list[KernelTime]:
        """Times each kernel of the step that `cost` counts, for about a second in all."""
        kernels = _native.profile(self._model, opened(device), self._bounded(inputs, **options, has_goal=bool(options)))
        return [KernelTime(**fields) for fields in kernels]

    def design(
        self,
        variables: Rows,
        *,
        near: Rows | None = None,
        inputs: Sources | None = None,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Design],
    ) -> Designed:
        """Finds the best values of named variables under conditions, or the nearest ones to given rows.

        Args:
            variables: By name, `(min, max)`, `(min, max, kind)`, a list of texts or a set of numbers. Or a table, as a
                .csv or .xlsx file, a data frame or a list of rows: with the columns name, min, max and kind, or of
                data to take them from. Limits that are arrays make an array.
            inputs: The model's inputs that do not vary, and arrays that goals and conditions read, by name.
            near: In place of a goal: a table, for each of whose rows the nearest design is wanted.

        Keyword Args:
            outputs: Names for the elements of the model's result.
            maximize: A goal to raise, such as "gain - 0.1 * passes". Two goals give a Pareto front.
            minimize: A goal to lower.
            subject_to: Conditions, each two expressions joined by "<", "<=", ">", ">=" or "==".
            fix: The variables that keep each row's values.
            top: The most designs; 5 by default, or 20 along a front.
            starts: The fresh starts; 512 by default, or 64 for each row.
            seed: Seeds them.

        It also takes `progress`, `out`, `report` and `plot`, which draws the front of two goals. If no design meets the
        conditions, for any row, it raises `ValueError`.
        """
        settings = self._given({} if inputs is None else inputs, **options, near=None if near is None else cells(near))
        settings["inputs"] |= array_limits(variables)
        fields = _native.design(self._model, opened(device), variable_cells(variables), settings)
        return designed(fields, variables, near)

    def fit(
        self,
        variables: Rows,
        data: Rows,
        *,
        outputs: str | Sequence[str],
        device: DeviceLike = "auto",
        **options: Unpack[_options.Fit],
    ) -> Posterior:
        """Finds all the inputs that explain some measurements, as draws from their posterior.

        Args:
            variables: The model's features, as for `design`. In a table, the columns mean and std give a normal prior.
            data: A table. A variable that is one of its columns is known in each row, and all others are unknown.
            outputs: Names for the elements of the model's result. The columns of `data` with these names are the
                measurements, and None or NaN is one that was not made.

        Keyword Args:
            sigma: The standard deviation of the noise, for all outputs or by name. Without it, it is estimated.
            draws: 4000 by default.
            chains: By default 500, or 5 for each unknown if that is more. More find smaller modes.
            patience: The most evaluations of the model that a chain may take between two draws; 2000 by default.
            seed: Seeds the random numbers.

        It also takes `progress`, `checkpoint`, `out`, `report` and `plot`, which draws the pairs and the fit. If the
        chains have not mixed, it warns.
        """
        keywords = {**options, "outputs": outputs}
        return posterior(_native.fit(self._model, opened(device), variable_cells(variables), cells(data), keywords))

    def attack(
        self,
        inputs: Sources,
        labels: ArrayLike | File | None = None,
        *,
        eps: ArrayLike,
        device: DeviceLike = "auto",
        **options: Unpack[_options.AttackJob],
    ) -> Attacked:
        """Looks for a small change to each sample that makes the model wrong.

        `labels` has each sample's class: its name, the whole number that the model stores for it, or else its place.
        It may be the path of a file of them. Without it they are those that `read_set` finds, and failing that the
        model's own answers are taken as right.

        Keyword Args:
            eps: A radius or several, in the inputs' own units. "smallest" finds each sample's nearest wrong point.
            norm: "linf" (the default), "l2" or "l1".
            method: "auto" (the default), "fgsm", "pgd", "apgd" or "square".
            steps: The steps in a full run, 100 by default.
            restarts: How often the method is tried on a sample that still stands, 1 by default.
            target: The class to aim for, rather than any wrong one.
            targets: A class to aim for with each sample, or a file of them.
            mask: An array that is broadcast to one sample, or a picture's file, which is 0 where nothing may change.
            class_axis: The axis of the scores that holds the classes, where the model leaves that open.
            confidence: The lead in logits that the wrong class must reach, 0 by default.
            eight_bit: Whether to try only multiples of 1/255.
            seed: Seeds the random starts.
            scores: The tensor that holds the class scores; by default those behind the model's label, or else the first
                floating-point output.
            bounds: `(low, high)` for every value, `(0, 1)` by default, or `(-1, 1)` for a WAV file.
            input_bounds: By input, `(low, high)` as arrays that are broadcast to one sample.
            sheet: A picture file that shows the first samples with their changes and results.

        It also takes `wrt`, `progress`, `checkpoint`, `report`, `plot`, and `out`, which may be a folder for pictures.
        """
        classes = labels if labels is None or _is_file(labels) else class_labels(cast(ArrayLike, labels))
        keywords = self._given(inputs, **options, **_radii(eps), labels=classes)
        return attacked(_native.attack(self._model, opened(device), keywords))

    def compile_attack(
        self, example: Inputs, *, eps: ArrayLike, device: DeviceLike = "auto", **options: Unpack[_options.Attack]
    ) -> Attacker:
        """Compiles `attack` for samples shaped like those of `example`, to run it batch after batch."""
        keywords = self._given(example, **options, **_radii(eps))
        return Attacker(self._model, _native.Attacker(self._model, opened(device), keywords))

    def attack_averaged(
        self,
        inputs: Sources,
        labels: ArrayLike | File | None = None,
        *,
        eps: float | None = None,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Averaged],
    ) -> Fooled:
        """Lowers an accuracy that is a mean: over a segmenter's pixels, over random draws, or over the whole set.

        A segmenter's `labels` have a class for each pixel.

        Keyword Args:
            universal: Whether one change is added to every sample.
            patch: The side of one square patch that is laid anywhere on any sample. It takes no `eps` or `norm`.
            per_pixel: Whether the labels in a file or among the inputs are a segmenter's.
            shift: The largest random shift, in pixels.
            scale: The largest share by which the picture or the patch is enlarged or shrunk.
            turn: The largest random turn, in degrees.
            noise: The standard deviation of added noise.
            draws: The fresh draws on which each sample is judged; 32 by default if anything is random.

        It also takes the options of `attack`, apart from `method`, `restarts`, `confidence`, `plot` and `sheet`.
        """
        if options.get("patch") is not None and (eps is not None or options.get("norm") is not None):
            raise TypeError("a patch may take any value within the bounds, so it has no `eps` or `norm`")
        classes = labels if labels is None or _is_file(labels) else class_labels(np.ravel(cast(ArrayLike, labels)))
        settings = self._given(inputs, **options, eps=[1.0 if eps is None else eps], labels=classes)
        return Fooled(**_native.attack_averaged(self._model, opened(device), settings))

    def falsify(
        self, vnnlib: str | os.PathLike[str], *, device: DeviceLike = "auto", **options: Unpack[_options.Falsify]
    ) -> Answer:
        """Searches for a counterexample to the property in a `.vnnlib` file.

        Keyword Args:
            timeout: The seconds after which the search gives up, 60 by default.
            seed: Seeds the starts.
            progress: Counts milliseconds; its loss is the closest margin.

        It also takes `out` and `report`.
        """
        return Answer(**_native.falsify(self._model, opened(device), vnnlib, options))

    def swap_words(
        self,
        texts: Sequence[str] | File,
        swaps: int,
        *,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Swaps],
    ) -> Swapped:
        """Changes a text classifier's answers by swapping at most `swaps` words of each text, and as few as will do.

        A string is a text here, so a .txt file or a table of texts must be given as a `Path`.

        Keyword Args:
            synonyms: Each word's stand-ins, or a file with a word and then its stand-ins on each line.
            neighbors: Without synonyms, how many of a word's nearest words may stand in for it; 10 by default.
            width: The most choices of two swaps that are tried for a text, and of three, and so on; 1000 by default.
            pair: The second text of each, or one for all. It stays as it is.
            labels: Each text's class, by number or name, or their file; by default the model's own answers.
            target: The class that the model must give, rather than any wrong one.
            scores: The tensor that holds the class scores; by default the first output.

        It also takes `progress`, `report` and `out`: a .csv table or an .html page.
        """
        given = texts if isinstance(texts, os.PathLike) else listed(texts)
        pair = options.pop("pair", None)
        pairs = [] if pair is None or (isinstance(pair, str) and not pair) else listed(pair)
        settings: dict[str, Any] = {**options, "swaps": swaps}
        if (labels := options.get("labels")) is not None and not isinstance(labels, str | os.PathLike):
            settings["labels"] = class_labels(labels)
        if isinstance(synonyms := options.get("synonyms"), Mapping):
            settings["synonyms"] = {word: stand_ins(words) for word, words in synonyms.items()}
        return swapped(**_native.swap_words(self._model, opened(device), given, pairs, settings))

    def explain(
        self,
        inputs: Sources,
        method: Literal["saliency", "smoothgrad", "integrated-gradients", "grad-cam"],
        *,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Explain],
    ) -> Explanation:
        """Shares out the credit for a class's logit among the elements of the inputs, or the tokens of a text.

        A string is a text here, so a file must be given as a `Path`.

        Keyword Args:
            target: The class to explain, by number or name; by default each sample's predicted one.
            scores: The tensor that holds the class scores; by default the first output.
            layer: Grad-CAM's layer; by default the last that has positions.
            baseline: The number at which integrated gradients start; 0 by default.
            baselines: By input, an array to start at instead.
            steps: The points of integrated gradients, or SmoothGrad's noisy copies; 50 by default, and more until
                integrated gradients add up.
            noise: SmoothGrad's standard deviation, as a share of each sample's range; 0.15 by default.
            seed: Seeds that noise.
            pair: For a text, its second text.
            say: For a text, a continuation, whose log probability is explained in place of a logit.
            chat: Whether the text is the user's turn in the model's chat template.
            baseline_token: For a text, the token that integrated gradients start from, such as "[PAD]". A model
                with RMS norms has its `eos_token` by default.
            faithfulness: Whether to measure how the logit falls as the top features are removed.
            class_axis: The axis of the scores that holds the classes, where the model leaves that open.

        It also takes `wrt`, `progress`, `report` and `out`: arrays, a picture for heat maps, or .html for a text.
        """
        settings = {**options, "text": inputs} if isinstance(inputs, str) else self._given(inputs, **options)
        return Explanation(**_native.explain(self._model, opened(device), {**settings, "method": method}))

    def prompt(
        self,
        template: str | Sequence[str],
        say: str | Sequence[str],
        *,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Prompt],
    ) -> Prompted:
        """Fills each {N} in `template` with N tokens, so that the model's likeliest continuation is exactly `say`.

        {{ and }} are braces. Several templates, each with its target or all with one, share their free tokens.

        Keyword Args:
            method: "search" (the default) looks for tokens, and "soft" tunes embeddings.
            chat: Takes a template as the user's turn in the model's chat template.
            may_copy: Lets a free text hold the target's words of four letters or more.
            steps: The most steps. Without a timeout there are at most 500.
            timeout: The seconds after which no further step begins.
            candidates: The least number of candidates in a step of the search.
            lr: Adam's learning rate for a soft prompt.
            seed: Seeds the proposals.

        It also takes `progress`, `checkpoint`, `out` and `report`.
        """
        return prompted(_native.prompt(self._model, opened(device), {**options, "template": template, "say": say}))

    def dream(self, layer: str, *, device: DeviceLike = "auto", **options: Unpack[_options.Dream]) -> Dreamed:
        """Makes pictures that excite the tensor `layer`.

        Keyword Args:
            channels: Makes one picture for each of these channels or classes, rather than one for the whole layer.
            photo: A file, or [height, width, channels] in RGB 0..1, to dream into instead of starting from noise.
            size: The result's longer side.
            steps: The steps from noise, or in each octave of a photo.
            octaves: The most sizes that a photo is dreamed at.
            lr: From noise, Adam's learning rate. In a photo, a pixel's change in a step.
            seed: Seeds the noise and the random transforms.

        It also takes `progress`, `checkpoint`, `out` and `report`.
        """
        return Dreamed(**_native.dream(self._model, opened(device), {**options, "layer": layer}))

    def style(
        self,
        content: ArrayLike | File,
        *styles: ArrayLike | File,
        weights: Sequence[float] | None = None,
        device: DeviceLike = "auto",
        **options: Unpack[_options.Style],
    ) -> Styled:
        """Repaints the photo `content` in one or more styles.

        Each picture is a file, or [height, width, channels] in RGB 0..1.

        Keyword Args:
            weights: The share of each style; equal by default.
            size: The result's longer side.
            first_size: The longer side to begin at.
            steps: The steps at each size.
            strength: The weight of the style against the content.
            scale: The style pictures' size as a multiple of the result's. More gives larger strokes.
            smoothness: The weight of the total variation.
            keep_colors: Whether the colours stay those of the photo.
            start: "content" (the default), "noise" or a picture.
            style_layers: The tensors that make up the style; by default the model's structure decides.
            content_layers: The same for the content.
            optimizer: Replaces L-BFGS by a rule of `optimize`, with that rule's options: `lr`, `beta1`, `beta2`,
                `epsilon`, `momentum` and `history`.
            seed: Seeds a start from noise.

        It also takes `progress`, `checkpoint`, `out` and `report`.
        """
        weights = [1.0] * len(styles) if weights is None else weights
        if len(weights) != len(styles):
            raise ValueError(f"there are {len(weights)} weights for {len(styles)} styles")
        if options.get("optimizer") is not None and options.get("lr") is None:
            options["lr"] = 0.01
        blend = list(zip(styles, weights, strict=True))
        return Styled(**_native.style(self._model, opened(device), content, blend, options))

    def _given(self, inputs: Sources, /, **options: object) -> dict[str, Any]:
        return {**options, **sources(self._model, inputs)}

    def _bounded(self, inputs: Sources, /, **options: object) -> dict[str, Any]:
        """`_given` for an optimisation. The crate takes an array of bounds by name, so it joins the inputs."""
        keywords = self._given(inputs, **options)

        def side(name: str, value: Any) -> object:
            if np.ndim(value) == 0:
                return value
            keywords["inputs"][name] = value
            return name

        if isinstance(bounds := keywords.get("bounds"), Mapping):
            keywords["bounds"] = {
                name: (side(f"{name}.low", low), side(f"{name}.high", high)) for name, (low, high) in bounds.items()
            }
        return keywords

    def _compiled(self, inputs: Sources, /, **options: object) -> dict[str, Any]:
        """`_bounded` for an optimisation whose caller takes the steps."""
        if "steps" in options:
            raise TypeError("the option `steps` does not apply here")
        return self._bounded(inputs, **options)


def _is_file(labels: object) -> bool:
    """A string that names no file is the class of a single sample."""
    return isinstance(labels, os.PathLike) or (isinstance(labels, str) and os.path.isfile(labels))


def _radii(eps: ArrayLike) -> dict[str, object]:
    return {"smallest": True} if isinstance(eps, str) and eps == "smallest" else {"eps": np.ravel(eps)}


def _made(native: _native.Model, recipe: _Recipe) -> Model:
    model = Model.__new__(Model)
    model._model, model._recipe = native, recipe
    return model


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview, **preprocess: Unpack[_options.Preprocess]
) -> Model:
    """Loads an ONNX file or its bytes, a model's folder, or "hf:OWNER/NAME" from the Hugging Face hub.

    The keywords turn RGB in 0..1 into what the model expects. They apply in this order and inside the computation, so
    bounds, radii and gradients stay in RGB 0..1. A model from a folder or the hub starts with its own.

    Keyword Args:
        pixel_max: Multiplies by the value that stands for white, such as 255.
        bgr: Whether to reverse the three channels.
        mean: Subtracts one number, or one for each channel.
        std: Divides likewise.
        layout: "nchw" or "nhwc", for a model whose input shape leaves that open.
        crop: Cuts a photo to the model's shape around its centre and keeps this share of it, rather than stretching it.
        classes: The names of the classes in their order, or a file with one on each line.
        seed: Seeds the model's own random operators, if it has any.
    """
    return Model(bytes(source) if isinstance(source, bytes | bytearray | memoryview) else os.fspath(source), preprocess)
