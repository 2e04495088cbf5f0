"""`from_sklearn` on pipelines of data frames, against their own `predict`, also far from their data."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from skl2onnx import update_registered_converter
from skl2onnx.common.shape_calculator import calculate_linear_regressor_output_shapes
from skl2onnx.operator_converters.linear_regressor import convert_sklearn_linear_regressor
from sklearn import ensemble, multioutput
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from xgboost import XGBRegressor

import backdrive

pytestmark = pytest.mark.filterwarnings("ignore")

AMOUNTS = ["heat", "time"]
METALS = ["Ni", "Pd", "Pt", "Ru"]


def frame(count: int, seed: int, reach: float) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    heat = (350 + reach * rng.uniform(-50, 50, count)).round(1)
    time = (5 + reach * rng.uniform(-2, 2, count)).round(2)
    return pd.DataFrame({"heat": heat, "time": time, "metal": rng.choice(METALS, count, p=[0.4, 0.4, 0.1, 0.1])})


DATA = frame(100, seed=0, reach=1)
WIDER = pd.concat([DATA, frame(60, seed=1, reach=2)], ignore_index=True)
GAIN = DATA.heat / 20 + np.sin(DATA.time) + DATA.metal.map({"Ni": 0, "Pd": 3, "Pt": 5, "Ru": -2})
TWO = np.c_[GAIN, DATA.time**2]


def columns(amounts: Any = None, metal: Any = None, **options: Any) -> ColumnTransformer:
    parts = [("amounts", amounts or pre.StandardScaler(), AMOUNTS), ("metal", metal or pre.OneHotEncoder(), ["metal"])]
    return ColumnTransformer(parts, **options)


def line(amounts: Any = None, metal: Any = None, **options: Any) -> Any:
    return make_pipeline(columns(amounts, metal, **options), Ridge(0.01))


def lightgbm() -> Any:
    return LGBMRegressor(n_estimators=5, min_child_samples=5, n_jobs=1, verbose=-1)


def assert_agrees(estimator: Any, model: backdrive.Model, rows: pd.DataFrame) -> None:
    wanted = estimator.predict(rows)
    for device in (backdrive.Device("cpu"), backdrive.Device("cpu", "f64")):
        found = next(iter(model.eval(rows, device=device).values()))
        np.testing.assert_allclose(found.reshape(wanted.shape), wanted, rtol=1e-4, atol=1e-4, equal_nan=False)


def best_design(estimator: Any, model: backdrive.Model, variables: Any, order: Any) -> dict[str, Any]:
    best = model.design(variables, outputs="gain", maximize="gain", starts=8, top=1, device="cpu").designs[0]
    assert estimator.predict(pd.DataFrame([best])[list(order)]).item() == pytest.approx(best["gain"], rel=1e-5)
    return best


PIPELINES: dict[str, Any] = {
    "a scaler that clips": line(pre.MaxAbsScaler(clip=True)),
    "weights": line("passthrough", transformer_weights={"amounts": 2, "metal": 0.5}),
    "a union": line(make_union("passthrough", pre.MinMaxScaler(clip=True))),
    "bins": line(pre.KBinsDiscretizer(4)),
    "ordinal bins": line(pre.KBinsDiscretizer(3, encode="ordinal", strategy="uniform")),
    "splines": line(pre.SplineTransformer()),
    "splines that go on straight": line(pre.SplineTransformer(3, 2, extrapolation="linear", include_bias=False)),
    "splines that go on": line(pre.SplineTransformer(knots="quantile", extrapolation="continue")),
    "rare categories": line(metal=pre.OneHotEncoder(min_frequency=20, handle_unknown="infrequent_if_exist")),
    "few categories, less one": line(metal=pre.OneHotEncoder(max_categories=3, drop="first")),
    "a search": GridSearchCV(line(), {"ridge__alpha": [1, 3]}, cv=2),
    "a random search": RandomizedSearchCV(line(), {"ridge__alpha": [1, 3]}, n_iter=2, cv=2),
    "a frozen step": make_pipeline(FrozenEstimator(columns().fit(DATA)), Ridge()),
    "steps that pass": make_pipeline("passthrough", columns(), "passthrough", Ridge()),
    "two column transformers": make_pipeline(
        columns(metal=pre.OrdinalEncoder(), verbose_feature_names_out=False).set_output(transform="pandas"),
        make_column_transformer((pre.PolynomialFeatures(), ["time", "heat"]), remainder="passthrough"),
        Ridge(),
    ),
    "a weighted vote": ensemble.VotingRegressor(
        [("a", line()), ("b", "drop"), ("c", line(pre.KBinsDiscretizer(3)))], weights=[1, 5, 2]
    ),
    "a stack": ensemble.StackingRegressor([("a", line()), ("b", line(pre.SplineTransformer()))], cv=2),
    "a logarithmic target": TransformedTargetRegressor(line(), func=np.log1p, inverse_func=np.expm1),
    "a scaled target": make_pipeline(columns(), TransformedTargetRegressor(Ridge(), transformer=pre.MinMaxScaler())),
    "a Poisson network": make_pipeline(
        columns(), MLPRegressor(loss="poisson", hidden_layer_sizes=(3,), max_iter=5, random_state=0)
    ),
    **{
        f"the kernel {kernel}": make_pipeline(columns(), KernelRidge(kernel=kernel))
        for kernel in ("linear", "poly", "rbf", "sigmoid")
    },
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_predicts_the_same(name: str) -> None:
    estimator = clone(PIPELINES[name]).fit(DATA, GAIN)
    assert_agrees(estimator, backdrive.from_sklearn(estimator, DATA[:3]), WIDER)
    with pytest.raises(ValueError, match=r"texts\n.*`example`"):
        backdrive.from_sklearn(estimator)


@pytest.mark.parametrize(
    "estimator",
    [
        multioutput.MultiOutputRegressor(line()),
        make_pipeline(columns(), multioutput.RegressorChain(Ridge(), order=[1, 0])),
    ],
    ids=["apart", "chained"],
)
def test_several_targets_keep_their_order(estimator: Any) -> None:
    estimator.fit(DATA, TWO)
    assert_agrees(estimator, backdrive.from_sklearn(estimator, DATA), WIDER)


def test_each_function_is_numpys() -> None:
    names = "abs cos exp expm1 log log10 log1p log2 negative reciprocal sin sqrt square tanh"
    rows = WIDER[["time"]].to_numpy()
    union = make_union(*(pre.FunctionTransformer(getattr(np, name)) for name in names.split())).fit(rows)
    (found,) = backdrive.from_sklearn(union, rows).eval(rows, device="cpu").values()
    np.testing.assert_allclose(found, union.transform(rows), rtol=1e-5, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    "metal",
    [
        pre.OneHotEncoder(),
        pre.TargetEncoder(),
        make_pipeline(SimpleImputer(strategy="most_frequent"), pre.OneHotEncoder()),
        make_pipeline(SimpleImputer(strategy="constant", fill_value="none"), pre.OrdinalEncoder()),
    ],
    ids=["one-hot", "target", "most frequent", "constant"],
)
def test_missing_texts_and_numbers_are_filled_in_the_same(metal: Any) -> None:
    gappy = DATA.copy()
    gappy.loc[::7, "metal"] = np.nan
    gappy.loc[::9, "time"] = np.nan
    estimator = line(make_pipeline(SimpleImputer(), pre.StandardScaler()), metal).fit(gappy, GAIN)
    model = backdrive.from_sklearn(estimator, gappy)
    assert_agrees(estimator, model, gappy)
    best_design(estimator, model, gappy, DATA)


@pytest.mark.parametrize(
    "estimator",
    [
        line(),
        line(metal=pre.OrdinalEncoder()),
        line(metal=pre.TargetEncoder()),
        make_pipeline(columns(metal=pre.OrdinalEncoder()), XGBRegressor(n_estimators=5, n_jobs=1)),
    ],
    ids=["one-hot", "ordinal", "target", "xgboost"],
)
def test_categories_may_be_decimals(estimator: Any) -> None:
    levels = dict(zip(METALS, [0.1, 0.2, 1.2, 3.6], strict=True))
    data = DATA.assign(metal=DATA.metal.map(levels))
    model = backdrive.from_sklearn(estimator.fit(data, GAIN), data)
    assert_agrees(estimator, model, data)
    best = best_design(estimator, model, data, data)
    others = pd.DataFrame({"heat": best["heat"], "time": best["time"], "metal": list(levels.values())})
    assert best["metal"] in levels.values()
    assert best["gain"] == pytest.approx(estimator.predict(others).max(), rel=1e-5)


def test_a_number_between_two_codes_is_no_category() -> None:
    data = DATA[AMOUNTS].round()

    def fitted(unknown: str) -> Any:
        encoder = pre.OneHotEncoder(handle_unknown=unknown)
        both = make_column_transformer((pre.StandardScaler(), AMOUNTS), (encoder, ["time"]))
        return make_pipeline(both, Ridge()).fit(data, GAIN)

    lenient = fitted("ignore")
    assert_agrees(lenient, backdrive.from_sklearn(lenient, data), WIDER[AMOUNTS])
    with pytest.raises(ValueError, match="categor"):
        backdrive.from_sklearn(fitted("error"), data).eval(data + 0.5, device="cpu")


@pytest.mark.parametrize("example", [None, DATA[["metal", "time", "heat"]]], ids=["none", "in another order"])
@pytest.mark.parametrize("estimator", [lightgbm(), make_pipeline(lightgbm()), Ridge()], ids=repr)
def test_columns_go_by_their_names(estimator: Any, example: Any) -> None:
    model = backdrive.from_sklearn(estimator.fit(DATA[AMOUNTS], GAIN), example)
    assert [tensor.name for tensor in model.inputs] == AMOUNTS
    best_design(estimator, model, {"time": (3, 7), "heat": (300, 400)}, AMOUNTS)


@pytest.mark.parametrize(
    ("estimator", "names"),
    [
        (Ridge(), ["p (in)", "p [in]"]),
        (Ridge(), ["variable", "1st"]),
        (ensemble.RandomForestRegressor(2, max_depth=3, random_state=0), ["Temp (°C)", "std"]),
        (lightgbm(), ["Temp (°C)", "dwell time"]),
    ],
)
def test_inputs_keep_the_names_of_the_columns(estimator: Any, names: list[str]) -> None:
    data = DATA[AMOUNTS].set_axis(names, axis=1)
    model = backdrive.from_sklearn(estimator.fit(data, GAIN), data)
    assert [tensor.name for tensor in model.inputs] == names
    assert_agrees(estimator, model, data)
    best_design(estimator, model, data[names[::-1]], names)


def test_a_column_of_texts_that_is_dropped_is_no_input() -> None:
    data = DATA.assign(batch=[f"B{number}" for number in DATA.index])
    estimator = line().fit(data, GAIN)
    assert_agrees(estimator, backdrive.from_sklearn(estimator, data), data)


@pytest.mark.parametrize(
    ("is_odd", "where"),
    [
        (lambda rows: rows[:, 0] != rows[:, 1], "mix"),
        (lambda rows: (rows[:, 0] % 1 > 0) & (rows[:, 0] < 9), "within"),
        (lambda rows: rows[:, 0] > 9, "above"),
        (lambda rows: rows[:, 1] < 0, "below"),
    ],
)
def test_an_export_that_differs_only_off_the_example_is_refused(is_odd: Any, where: str) -> None:
    class Odd(Ridge):
        def predict(self, rows: Any) -> Any:
            return super().predict(rows) + is_odd(rows)

    update_registered_converter(Odd, "Odd", calculate_linear_regressor_output_shapes, convert_sklearn_linear_regressor)
    rows = np.arange(10.0)[:, None].repeat(2, 1)
    with pytest.raises(ValueError, match=f"differs from the original.*{where}"):
        backdrive.from_sklearn(Odd().fit(rows, rows[:, 0]), rows)


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (line(Nystroem(n_components=3)), "Nystroem is not supported"),
        (line(pre.FunctionTransformer(lambda rows: rows + 1)), "FunctionTransformer with the function <lambda>"),
        (line(pre.SplineTransformer(extrapolation="periodic")), "periodic"),
        (make_pipeline(columns(), KernelRidge(kernel="laplacian")), "laplacian"),
        (TransformedTargetRegressor(line(), transformer=pre.PowerTransformer()), "PowerTransformer.*\n.*regressor_"),
        (ensemble.VotingClassifier([("a", make_pipeline(columns(), LogisticRegression()))]), "on columns of texts"),
        (make_pipeline(columns(), ensemble.VotingClassifier([("a", LogisticRegression())])), "VotingClassifier cannot"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(estimator: Any, words: str) -> None:
    with pytest.raises(NotImplementedError, match=words):
        backdrive.from_sklearn(estimator.fit(DATA, GAIN > 18), DATA)


def test_the_saved_file_is_the_model(tmp_path: Path) -> None:
    estimator = line().fit(DATA, GAIN)
    path = tmp_path / "line.onnx"
    backdrive.from_sklearn(estimator, DATA, path=path)
    assert_agrees(estimator, backdrive.load(path), WIDER)
    inputs = {name: WIDER[[name]].to_numpy(object if name == "metal" else np.float32) for name in WIDER}
    (found,) = onnxruntime.InferenceSession(path).run(None, inputs)
    np.testing.assert_allclose(found.ravel(), estimator.predict(WIDER), rtol=1e-5, equal_nan=False)
