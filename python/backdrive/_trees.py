"""Reads the trees of scikit-learn, XGBoost and LightGBM into one form.

Their usual exporters drop things without a word: where a forest sends a missing value, the categories and the link
function of histogram boosting, and LightGBM's zeros that count as missing.
"""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Link = Literal["identity", "exp", "sigmoid", "softmax", "signed square"]


@dataclass
class Tree:
    """A row for each node, with the root first. A node whose mode is `LEAF` has votes, and any other a test."""

    modes: list[str]
    features: list[int]
    thresholds: list[float]
    if_true: list[int]
    if_false: list[int]
    missing_is_true: list[bool]
    # The first of the targets that it votes for, and for each leaf its votes for that and the following ones.
    target: int = 0
    votes: dict[int, Sequence[float]] = field(default_factory=dict)

    @classmethod
    def of_leaves(cls, count: int, target: int) -> "Tree":
        """A tree of `count` nodes, none of which has a test yet."""
        return cls(["LEAF"] * count, [0] * count, [0.0] * count, [0] * count, [0] * count, [False] * count, target)

    def add_node(self) -> int:
        """The place of a new node."""
        self.modes.append("LEAF")
        for column in (self.features, self.thresholds, self.if_true, self.if_false):
            column.append(0)
        self.missing_is_true.append(False)
        return len(self.modes) - 1

    def test(self, node: int, feature: int, mode: str, threshold: float, ways: "Ways") -> None:
        """Makes `node` a comparison."""
        self.modes[node] = mode
        self.features[node] = feature
        self.thresholds[node] = threshold
        self.if_true[node] = ways.if_true
        self.if_false[node] = ways.if_false
        self.missing_is_true[node] = ways.missing_is_true

    def test_among(self, node: int, feature: int, members: Sequence[float], ways: "Ways") -> None:
        """Makes `node` the first of a chain of tests for equality."""
        # No feature is infinite, so that stands for an empty set.
        *earlier, last = members or [np.inf]
        for member in earlier:
            following = self.add_node()
            self.test(node, feature, "BRANCH_EQ", member, Ways(ways.if_true, following, ways.missing_is_true))
            node = following
        self.test(node, feature, "BRANCH_EQ", last, ways)

    def take_as_missing(self, node: int, feature: int, value: float, way: int) -> int:
        """Makes `node` send `value` and NaN this `way`, and gives the node that gets all else."""
        rest = self.add_node()
        self.test(node, feature, "BRANCH_EQ", value, Ways(way, rest, True))
        return rest

    def votes_for_missing(self) -> Sequence[float]:
        """The votes for a row in which every value is missing."""
        node = 0
        while self.modes[node] != "LEAF":
            node = self.if_true[node] if self.missing_is_true[node] else self.if_false[node]
        return self.votes[node]


@dataclass(frozen=True)
class Ways:
    """Where a test leads."""

    if_true: int
    if_false: int
    missing_is_true: bool


@dataclass
class Ensemble:
    """Its result is `link((sum of the votes + base) * factor / divisor)`. Two classes may share one target."""

    trees: list[Tree]
    targets: int
    # Whether its library rounds the features to float32.
    takes_singles: bool
    base: NDArray[np.float64] | None = None
    factor: float = 1
    divisor: int = 1
    link: Link = "identity"


def readers() -> dict[type, Callable[[Any], Ensemble]]:
    """The reader for each class of estimator. A library that has not been imported has made none."""
    from sklearn import ensemble, tree

    found: dict[type, Callable[[Any], Ensemble]] = {}
    for kind in ("Regressor", "Classifier"):
        found[getattr(tree, f"DecisionTree{kind}")] = found[getattr(tree, f"ExtraTree{kind}")] = _forest
        found[getattr(ensemble, f"RandomForest{kind}")] = found[getattr(ensemble, f"ExtraTrees{kind}")] = _forest
        found[getattr(ensemble, f"GradientBoosting{kind}")] = _boosting
        found[getattr(ensemble, f"HistGradientBoosting{kind}")] = _histogram_boosting
        if xgboost := sys.modules.get("xgboost"):
            found[getattr(xgboost, f"XGB{kind}")] = found[getattr(xgboost, f"XGBRF{kind}")] = _xgboost
        if lightgbm := sys.modules.get("lightgbm"):
            found[getattr(lightgbm, f"LGBM{kind}")] = _lightgbm
    return found


def takes_singles(estimator: Any) -> bool:
    """Whether it is a model of trees that rounds its features to float32 before all else."""
    return readers().get(type(estimator)) in (_forest, _boosting, _xgboost)


def coded_columns(estimator: Any, rows: Any) -> dict[int, list[Any]]:
    """The columns of a data frame that a model of trees takes as places in these lists of categories."""
    reader = readers().get(type(estimator))
    if reader is _histogram_boosting:
        return {at: list(known) for at, known in _histogram_categories(estimator).items() if known.dtype.kind in "OUT"}
    dtypes = rows.dtypes if hasattr(getattr(rows, "dtypes", None), "items") else []
    given = {at: list(dtype.categories) for at, dtype in enumerate(dtypes) if hasattr(dtype, "categories")}
    if reader is _lightgbm and (stored := estimator.booster_.pandas_categorical):
        if len(stored) != len(given):
            raise NotImplementedError("the estimator has columns of categories\n  give a data frame as `example`")
        return dict(zip(given, stored, strict=True))
    return given if reader is _xgboost else {}


def _unsupported(estimator: Any, what: str) -> NotImplementedError:
    return NotImplementedError(f"{type(estimator).__name__} with {what} is not supported\n  fit it without that")


def _fitted_tree(estimator: Any, target: int = 0, rate: float = 1) -> Tree:
    """One of scikit-learn's own trees, whose leaves hold outputs or the shares of classes."""
    fitted = estimator.tree_
    is_leaf = fitted.children_left < 0
    leaves = np.flatnonzero(is_leaf)
    votes = rate * fitted.value[leaves].reshape(len(leaves), -1)
    return Tree(
        modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        features=fitted.feature.clip(0).tolist(),
        thresholds=fitted.threshold.tolist(),
        if_true=fitted.children_left.clip(0).tolist(),
        if_false=fitted.children_right.clip(0).tolist(),
        missing_is_true=fitted.missing_go_to_left.astype(bool).tolist(),
        target=target,
        votes=dict(zip(leaves.tolist(), votes.tolist(), strict=True)),
    )


def _forest(estimator: Any) -> Ensemble:
    trees = [_fitted_tree(member) for member in getattr(estimator, "estimators_", [estimator])]
    targets = len(estimator.classes_) if hasattr(estimator, "classes_") else estimator.n_outputs_
    # Dividing last keeps a tie of whole votes exact.
    return Ensemble(trees, targets, takes_singles=True, divisor=len(trees))


def _boosting(estimator: Any) -> Ensemble:
    if estimator.init not in (None, "zero"):
        raise _unsupported(estimator, "an estimator as its `init`")
    stages = estimator.estimators_
    trees = [_fitted_tree(tree, at, estimator.learning_rate) for stage in stages for at, tree in enumerate(stage)]
    base = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), np.float32))[0]
    ensemble = Ensemble(trees, stages.shape[1], takes_singles=True, base=base)
    if hasattr(estimator, "classes_"):
        ensemble.link = "sigmoid" if ensemble.targets == 1 else "softmax"
        ensemble.factor = 2 if estimator.loss == "exponential" else 1
    return ensemble


def _histogram_categories(estimator: Any) -> dict[int, NDArray[Any]]:
    """For each column of categories, those that were seen."""
    if estimator.is_categorical_ is None:
        return {}
    seen = estimator._preprocessor.named_transformers_["encoder"].categories_
    # NaN, which is listed last if it was seen, differs from itself.
    present = [known[known == known] for known in seen]
    return dict(zip(np.flatnonzero(estimator.is_categorical_).tolist(), present, strict=True))


def _histogram_boosting(estimator: Any) -> Ensemble:
    categories = _histogram_categories(estimator)
    # Its trees see the columns of categories first.
    columns = [*categories, *(at for at in range(estimator.n_features_in_) if at not in categories)]
    trees = []
    for stage in estimator._predictors:
        for target, predictor in enumerate(stage):
            tree = Tree.of_leaves(len(predictor.nodes), target)
            for at, node in enumerate(predictor.nodes):
                column = columns[node["feature_idx"]]
                left = int(node["left"])
                right = int(node["right"])
                missing_goes_left = bool(node["missing_go_to_left"])
                if node["is_leaf"]:
                    tree.votes[at] = [float(node["value"])]
                elif node["is_categorical"]:
                    known = categories[column]
                    codes = np.arange(len(known))
                    goes_left = predictor.raw_left_cat_bitsets[node["bitset_idx"]][codes // 32] >> codes % 32 & 1
                    # A category that was not seen goes where a missing one does, so the set is that of the other side.
                    members = (codes if known.dtype.kind in "OUT" else known)[goes_left != missing_goes_left]
                    ways = Ways(right, left, False) if missing_goes_left else Ways(left, right, False)
                    tree.test_among(at, column, members.astype(float).tolist(), ways)
                else:
                    ways = Ways(left, right, missing_goes_left)
                    tree.test(at, column, "BRANCH_LEQ", float(node["num_threshold"]), ways)
            trees.append(tree)
    links: dict[str, Link] = {
        "IdentityLink": "identity",
        "LogLink": "exp",
        "LogitLink": "sigmoid",
        "MultinomialLogit": "softmax",
    }
    link = type(estimator._loss.link).__name__
    if link not in links:
        raise _unsupported(estimator, f"the link {link}")
    base = estimator._baseline_prediction.ravel()
    return Ensemble(trees, len(base), takes_singles=False, base=base, link=links[link])


_XGBOOST_LINKS: dict[Link, tuple[str, ...]] = {
    "identity": (
        "reg:squarederror",
        "reg:squaredlogerror",
        "reg:pseudohubererror",
        "reg:absoluteerror",
        "reg:quantileerror",
    ),
    "exp": ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
    "sigmoid": ("reg:logistic", "binary:logistic"),
    "softmax": ("multi:softprob", "multi:softmax"),
}


def _xgboost(estimator: Any) -> Ensemble:
    import xgboost

    booster = estimator.get_booster()
    if hasattr(estimator, "best_iteration"):
        booster = booster[: estimator.best_iteration + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective = learner["objective"]["name"]
    link = next((link for link, objectives in _XGBOOST_LINKS.items() if objective in objectives), None)
    if link is None:
        raise _unsupported(estimator, f"the objective {objective}")
    grower = learner["gradient_booster"]
    if grower["name"] == "gblinear":
        raise _unsupported(estimator, "the booster gblinear")
    model = grower.get("gbtree", grower)["model"]
    weights = grower.get("weight_drop") or [1.0] * len(model["trees"])
    listed = zip(model["trees"], model["tree_info"], weights, strict=True)
    trees = [_xgboost_tree(estimator, nodes, target, weight) for nodes, target, weight in listed]

    # The stored base score has another meaning for each objective and release, so it is taken from a prediction.
    gaps = xgboost.DMatrix(np.full((1, booster.num_features()), np.nan))
    base = booster.predict(gaps, output_margin=True, validate_features=False).ravel().astype(np.float64)
    for tree in trees:
        base[tree.target] -= tree.votes_for_missing()[0]
    return Ensemble(trees, len(base), takes_singles=True, base=base, link=link)


def _xgboost_tree(estimator: Any, nodes: dict[str, Any], target: int, weight: float) -> Tree:
    if int(nodes["tree_param"]["size_leaf_vector"]) > 1:
        raise _unsupported(estimator, 'multi_strategy="multi_output_tree"')
    spans = zip(nodes["categories_nodes"], nodes["categories_segments"], nodes["categories_sizes"], strict=True)
    members = {node: nodes["categories"][start : start + size] for node, start, size in spans}
    # The file has only as many digits as tell one float32 from the next.
    numbers = np.array(nodes["split_conditions"], np.float32).tolist()
    tree = Tree.of_leaves(len(numbers), target)
    for at, (left, right) in enumerate(zip(nodes["left_children"], nodes["right_children"], strict=True)):
        if left < 0:
            tree.votes[at] = [weight * numbers[at]]
            continue
        feature = nodes["split_indices"][at]
        missing_goes_left = bool(nodes["default_left"][at])
        node = at
        if estimator.missing is not None and not np.isnan(estimator.missing):
            mark = float(np.float32(estimator.missing))
            node = tree.take_as_missing(at, feature, mark, left if missing_goes_left else right)
        if at in members:
            tree.test_among(node, feature, members[at], Ways(right, left, not missing_goes_left))
        else:
            tree.test(node, feature, "BRANCH_LT", numbers[at], Ways(left, right, missing_goes_left))
    return tree


_LIGHTGBM_LINKS: dict[Link, tuple[str, ...]] = {
    "identity": ("regression", "regression_l1", "huber", "fair", "quantile", "mape"),
    "exp": ("poisson", "gamma", "tweedie"),
    "sigmoid": ("binary", "cross_entropy", "multiclassova"),
    "softmax": ("multiclass",),
}


def _lightgbm(estimator: Any) -> Ensemble:
    model = estimator.booster_.dump_model()
    objective, *settings = model.get("objective", "custom").split()
    link = next((link for link, objectives in _LIGHTGBM_LINKS.items() if objective in objectives), None)
    if link is None:
        raise _unsupported(estimator, f"the objective {objective}")
    targets = model["num_tree_per_iteration"]
    trees = [
        _lightgbm_tree(estimator, tree["tree_structure"], at % targets) for at, tree in enumerate(model["tree_info"])
    ]
    steepness = [float(setting.removeprefix("sigmoid:")) for setting in settings if setting.startswith("sigmoid:")]
    return Ensemble(
        trees,
        targets,
        takes_singles=False,
        factor=steepness[0] if steepness else 1,
        divisor=len(trees) // targets if model["average_output"] else 1,
        link="signed square" if "sqrt" in settings else link,
    )


def _lightgbm_tree(estimator: Any, root: dict[str, Any], target: int) -> Tree:
    tree = Tree.of_leaves(1, target)
    pending = [(0, root)]
    while pending:
        at, node = pending.pop()
        if "leaf_coeff" in node:
            raise _unsupported(estimator, "linear_tree=True")
        if "leaf_value" in node:
            tree.votes[at] = [node["leaf_value"]]
            continue
        left = tree.add_node()
        right = tree.add_node()
        pending += [(left, node["left_child"]), (right, node["right_child"])]
        feature = node["split_feature"]
        if node["decision_type"] == "==":
            members = [float(member) for member in str(node["threshold"]).split("||")]
            tree.test_among(at, feature, members, Ways(left, right, False))
            continue
        if node["missing_type"] == "Zero":
            at = tree.take_as_missing(at, feature, 0, left if node["default_left"] else right)
        # A feature that had no missing values in training takes one for 0.
        missing_goes_left = node["threshold"] >= 0 if node["missing_type"] == "None" else node["default_left"]
        tree.test(at, feature, "BRANCH_LEQ", node["threshold"], Ways(left, right, missing_goes_left))
    return tree
