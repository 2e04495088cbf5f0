"""Tree ensembles against their own libraries' `predict`, on the data, at the thresholds and next to them."""

from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import xgboost
from numpy.typing import NDArray
from sklearn import compose, ensemble, impute, linear_model, preprocessing, tree
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import backdrive
from backdrive import _trees

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
# Few decimals, so that thresholds fall on values that float32 does not hold. The last column has categories.
TRAIN = np.column_stack([RNG.normal(size=(300, 3)).round(1), RNG.integers(0, 7, 300)])
QUANTITY = np.exp(0.5 * TRAIN[:, 0] + 0.5 * np.sin(2 * TRAIN[:, 1]) + np.isin(TRAIN[:, 3], [1, 4, 5]))
TWO = (RNG.normal(1, 0.3, 300) * QUANTITY > 1.5).astype(int)
THREE = np.digitize(QUANTITY, [1, 2.2])
GAPPY = np.where(RNG.random(TRAIN.shape) < [0.15, 0, 0, 0.1], np.nan, TRAIN)

XGB: dict[str, Any] = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1}
XGB_CATEGORIES: dict[str, Any] = {"enable_categorical": True, "feature_types": list("qqqc"), "max_cat_to_onehot": 1}
LGBM: dict[str, Any] = {"n_estimators": 6, "num_leaves": 8, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}
LGBM_FOREST: dict[str, Any] = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}

# Each with its targets, and whether it takes missing values.
CASES: dict[str, tuple[Any, NDArray[Any], bool]] = {
    "tree": (tree.DecisionTreeRegressor(random_state=0), QUANTITY, True),
    "tree of one leaf": (tree.DecisionTreeRegressor(min_samples_split=1000), QUANTITY, True),
    "forest of two outputs": (ensemble.RandomForestRegressor(5, random_state=0), np.c_[QUANTITY, TWO], True),
    "forest with ties": (ensemble.RandomForestClassifier(10, random_state=0), 2 * TWO - 1, True),
    "extra trees": (ensemble.ExtraTreesClassifier(4, random_state=0), np.array(["a", "b", "c"])[THREE], True),
    "boosting": (ensemble.GradientBoostingRegressor(n_estimators=6, loss="huber"), QUANTITY, False),
    "boosting, exponential": (ensemble.GradientBoostingClassifier(n_estimators=6, loss="exponential"), TWO, False),
    "boosting, three classes": (ensemble.GradientBoostingClassifier(n_estimators=4), THREE, False),
    "histograms, poisson": (ensemble.HistGradientBoostingRegressor(max_iter=6, loss="poisson"), QUANTITY, True),
    "histograms, categories": (
        ensemble.HistGradientBoostingClassifier(max_iter=6, categorical_features=[3]),
        THREE,
        True,
    ),
    "adaboost": (ensemble.AdaBoostRegressor(n_estimators=5, random_state=0), QUANTITY, False),
    "bagging": (ensemble.BaggingClassifier(n_estimators=3, random_state=0), THREE, False),
    "xgboost": (xgboost.XGBRegressor(**XGB), QUANTITY, True),
    "xgboost, two outputs": (xgboost.XGBRegressor(**XGB), np.c_[QUANTITY, TWO], True),
    "xgboost, gamma": (xgboost.XGBRegressor(objective="reg:gamma", **XGB), QUANTITY, True),
    "xgboost, dart": (xgboost.XGBRegressor(booster="dart", rate_drop=0.5, **XGB), QUANTITY, True),
    "xgboost, 0 is missing": (xgboost.XGBRegressor(missing=0, **XGB), QUANTITY, False),
    "xgboost, categories": (xgboost.XGBClassifier(**XGB, **XGB_CATEGORIES), TWO, True),
    "xgboost, forest": (xgboost.XGBRFClassifier(**XGB), THREE, True),
    "lightgbm": (lightgbm.LGBMRegressor(**LGBM), QUANTITY, True),
    "lightgbm, root": (lightgbm.LGBMRegressor(reg_sqrt=True, **LGBM), QUANTITY, True),
    "lightgbm, tweedie": (lightgbm.LGBMRegressor(objective="tweedie", **LGBM), QUANTITY, True),
    "lightgbm, 0 is missing": (lightgbm.LGBMRegressor(zero_as_missing=True, **LGBM), QUANTITY, True),
    "lightgbm, forest": (lightgbm.LGBMClassifier(sigmoid=0.7, **LGBM, **LGBM_FOREST), TWO, True),
    "lightgbm, categories": (lightgbm.LGBMClassifier(categorical_feature=[3], **LGBM), THREE, True),
    "lightgbm, one against all": (lightgbm.LGBMClassifier(objective="multiclassova", **LGBM), THREE, True),
}


def rows_at_thresholds(estimator: Any) -> NDArray[np.float64]:
    """Rows of the data in which one amount is a threshold, or its neighbour in float32 or in float64."""
    readers = _trees.readers()
    members = [estimator] if type(estimator) in readers else estimator.estimators_
    tests = {
        (feature, threshold)
        for member in members
        for listed in readers[type(member)](member).trees
        for mode, feature, threshold in zip(listed.modes, listed.features, listed.thresholds, strict=True)
        if mode != "LEAF" and feature < 3 and 1e-30 < abs(threshold) < 1e30
    }
    rng = np.random.default_rng(1)
    rows = [TRAIN[:1]]
    for feature, threshold in sorted(tests)[::2]:
        values = [threshold, np.float32(threshold)]
        values += [np.nextafter(value, type(value)(side)) for value in values for side in (-np.inf, np.inf)]
        some = TRAIN[rng.integers(len(TRAIN), size=2 * len(values))]
        some[:, feature] = 2 * values
        rows.append(some)
    return np.concatenate(rows)


def assert_agrees(estimator: Any, model: backdrive.Model, rows: Any, device: str = "cpu") -> None:
    found = list(model.eval(rows, device=device).values())
    if not hasattr(estimator, "predict_proba"):
        wanted = estimator.predict(rows)
        np.testing.assert_allclose(found[0].reshape(wanted.shape), wanted, rtol=1e-5, atol=1e-5, equal_nan=False)
        return
    np.testing.assert_allclose(found[1], estimator.predict_proba(rows), atol=1e-5, equal_nan=False)
    labels = [model.class_names[place] for place in found[0].astype(int)] if model.class_names else found[0].tolist()
    assert labels == estimator.predict(rows).tolist()


@pytest.mark.parametrize("name", CASES)
def test_trees_give_what_their_library_gives(name: str) -> None:
    estimator, targets, takes_gaps = CASES[name]
    estimator = clone(estimator).fit(GAPPY if takes_gaps else TRAIN, targets)
    # The second column has had no missing values in training.
    gaps = np.where(np.random.default_rng(2).random(TRAIN.shape) < 0.3, np.nan, TRAIN)
    rows = np.concatenate([TRAIN, rows_at_thresholds(estimator), gaps if takes_gaps else TRAIN[:0]])
    model = backdrive.from_sklearn(estimator, TRAIN[:20])
    assert_agrees(estimator, model, rows)
    if name in ("forest of two outputs", "xgboost, categories", "xgboost, forest"):
        assert_agrees(estimator, model, rows, device="gpu")


def test_a_pipeline_keeps_the_rows_of_its_data_on_their_side_of_each_threshold() -> None:
    members = [("trees", xgboost.XGBRegressor(**XGB)), ("line", linear_model.Ridge())]
    pipeline = make_pipeline(preprocessing.StandardScaler(), ensemble.StackingRegressor(members, cv=2))
    pipeline.fit(TRAIN, QUANTITY)
    assert_agrees(pipeline, backdrive.from_sklearn(pipeline), TRAIN)


def test_xgboost_takes_the_zeros_of_a_sparse_step_for_missing() -> None:
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["alloy"]), remainder="passthrough", sparse_threshold=1
    )
    pipeline = make_pipeline(columns, xgboost.XGBRegressor(**XGB)).fit(FRAME, QUANTITY)
    assert_agrees(pipeline, backdrive.from_sklearn(pipeline, FRAME[:1]), FRAME)


def test_xgboost_does_so_in_an_inner_pipeline_too() -> None:
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["alloy"]), remainder="passthrough", sparse_threshold=1
    )
    inner = make_pipeline(columns, xgboost.XGBRegressor(**XGB))
    voting = ensemble.VotingRegressor([("inner", inner)]).fit(FRAME, QUANTITY)
    assert_agrees(voting, backdrive.from_sklearn(voting, FRAME[:1]), FRAME)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_in_an_ensemble_of_classifiers_xgboost_is_refused_only_if_its_matrix_is_sparse(is_sparse: bool) -> None:
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), [3]), remainder="passthrough", sparse_threshold=1 if is_sparse else 0.1
    )
    inner = make_pipeline(columns, xgboost.XGBClassifier(**XGB))
    voting = ensemble.VotingClassifier([("inner", inner)], voting="soft", flatten_transform=False).fit(TRAIN, TWO)
    if is_sparse:
        with pytest.raises(NotImplementedError, match="sparse_output=False"):
            backdrive.from_sklearn(voting, TRAIN)
    else:
        assert_agrees(voting, backdrive.from_sklearn(voting, TRAIN), TRAIN)


def test_boosting_that_has_stopped_early_ends_at_its_best_round() -> None:
    estimator = xgboost.XGBRegressor(n_estimators=40, learning_rate=1, early_stopping_rounds=3, n_jobs=1)
    estimator.fit(TRAIN[:60], QUANTITY[:60], eval_set=[(TRAIN[60:], QUANTITY[60:])], verbose=False)
    assert estimator.best_iteration + 1 < estimator.get_booster().num_boosted_rounds()
    assert_agrees(estimator, backdrive.from_sklearn(estimator), TRAIN)


ALLOYS = np.array(["zinc", "steel", "brass", "tin", "lead", "iron", "gold"])
FRAME = pd.DataFrame(
    {"heat in K": TRAIN[:, 0], "alloy": pd.Categorical(ALLOYS[TRAIN[:, 3].astype(int)], ALLOYS), "time": TRAIN[:, 1]}
)


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.HistGradientBoostingRegressor(max_iter=6),
        lightgbm.LGBMRegressor(**LGBM),
        xgboost.XGBRegressor(enable_categorical=True, **XGB),
        make_pipeline(
            compose.make_column_transformer((preprocessing.OneHotEncoder(), ["alloy"]), remainder="passthrough"),
            ensemble.RandomForestRegressor(5, max_depth=4, random_state=0),
        ),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_design_chooses_among_the_categories_of_a_frame(estimator: Any) -> None:
    estimator.fit(FRAME, QUANTITY)
    model = backdrive.from_sklearn(estimator, FRAME)
    assert_agrees(estimator, model, FRAME)
    variables = {"heat in K": (-2, 2), "alloy": list(ALLOYS), "time": (-2, 2)}
    best = model.design(variables, outputs=["gain"], maximize="gain", starts=16, device="cpu").designs[0]
    steps = np.linspace(-2, 2, 81)
    grid = pd.MultiIndex.from_product([steps, ALLOYS, steps], names=FRAME.columns).to_frame(index=False)
    predicted = estimator.predict(pd.concat([pd.DataFrame([best])[grid.columns], grid]).astype(FRAME.dtypes))
    assert predicted[0] == pytest.approx(best["gain"], rel=1e-5)
    assert predicted[0] == pytest.approx(predicted.max(), rel=1e-6)


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (lightgbm.LGBMRegressor(linear_tree=True, **LGBM), "linear_tree"),
        (xgboost.XGBRegressor(booster="gblinear", n_estimators=2), "gblinear"),
        (xgboost.XGBRegressor(objective="binary:hinge", **XGB), "binary:hinge"),
        (ensemble.GradientBoostingRegressor(n_estimators=2, init=linear_model.Ridge()), "init"),
        (make_pipeline(impute.SimpleImputer(add_indicator=True), tree.DecisionTreeRegressor()), "add_indicator"),
    ],
)
def test_what_is_not_read_is_refused_by_name(estimator: Any, words: str) -> None:
    with pytest.raises(NotImplementedError, match=words):
        backdrive.from_sklearn(estimator.fit(TRAIN, TWO))


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_each_aggregate_and_transform_is_that_of_onnx_runtime(aggregate: str, transform: str) -> None:
    # Two stumps. The third target has a vote in one leaf only.
    node = onnx.helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=3,
        aggregate_function=aggregate,
        post_transform=transform,
        nodes_treeids=[0, 0, 0, 1, 1, 1],
        nodes_nodeids=[0, 1, 2, 0, 1, 2],
        nodes_modes=["BRANCH_GT", "LEAF", "LEAF", "BRANCH_NEQ", "LEAF", "LEAF"],
        nodes_featureids=[0] * 6,
        nodes_values=[0.0, 0, 0, 1, 0, 0],
        nodes_truenodeids=[1, 0, 0, 1, 0, 0],
        nodes_falsenodeids=[2, 0, 0, 2, 0, 0],
        target_treeids=[0, 0, 0, 0, 1, 1, 1],
        target_nodeids=[1, 1, 2, 2, 1, 2, 2],
        target_ids=[0, 1, 0, 1, 0, 1, 2],
        target_weights=[0.1, 0.3, 0.4, 0.05, 0.45, 0.6, 0.9],
    )
    declared = [[onnx.helper.make_tensor_value_info(name, 1, [None, width])] for name, width in (("x", 1), ("y", 3))]
    opsets = [onnx.helper.make_opsetid("ai.onnx.ml", 3)]
    file = onnx.helper.make_model(
        onnx.helper.make_graph([node], "trees", *declared), opset_imports=opsets, ir_version=8
    )
    rows = np.array([[-1], [0], [1], [2], [np.nan]], np.float32)
    wanted = onnxruntime.InferenceSession(file.SerializeToString()).run(None, {"x": rows})[0]
    if transform == "PROBIT":
        # The quantile of 0 is not finite.
        rows, wanted = rows[2:3], wanted[2:3]
    found = backdrive.load(file.SerializeToString()).eval(rows, device="cpu")["y"]
    np.testing.assert_allclose(found, wanted, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("nozzle", [{0.7, 1.1, 1.4, 2.2}, (0.7, 1.4)])
def test_a_setting_that_lies_on_a_threshold_keeps_its_digits(nozzle: Any) -> None:
    """XGBoost splits at the scaled 1.4 itself, and the float32 that is nearest to 1.4 falls short of that."""
    grid = pd.DataFrame([(t, n) for t in range(150, 220, 2) for n in (0.7, 1.1, 1.4, 2.2)], columns=["heat", "nozzle"])
    grid = grid.astype(float)
    gain = 90 + 5 * (grid.nozzle == 1.4) - ((grid.heat - 165 - 30 * (grid.nozzle >= 1.4)) / 10) ** 2
    pipeline = make_pipeline(preprocessing.StandardScaler(), xgboost.XGBRegressor(**XGB | {"n_estimators": 20}))
    best = pipeline.fit(grid, gain).predict(grid).max()
    model = backdrive.from_sklearn(pipeline, grid)

    def predicted(design: Any) -> float:
        return pipeline.predict(pd.DataFrame([design])[grid.columns])[0]

    found = model.design({"heat": (150, 220), "nozzle": nozzle}, outputs=["y"], maximize="y", device="cpu")
    assert predicted(found.designs[0]) == best
    row = pd.DataFrame({"heat": [160.0], "nozzle": [1.4]})
    limits = {"heat": (150, 220), "nozzle": (0.7, 2.2)}
    nearly_best = [f"y >= {best - 0.1}"]
    found = model.design(limits, outputs=["y"], subject_to=nearly_best, near=row, fix=["nozzle"], device="cpu")
    assert predicted(found.designs[0]) >= best - 0.1
