import numpy as np
import pandas
import pytest

import backdrive


def test_variables_from_a_mapping_and_designs_by_name(product):
    variables = {"x0": (0, 4), "x1": (1, 1), "y0": (0, 9, "integer"), "y1": (2, 2)}
    found = product.design(variables, outputs=["area", "other"], maximize="area", subject_to="x0 + y0 <= 5.5", top=1)
    assert found.designs == [pytest.approx({"x0": 2.5, "x1": 1, "y0": 3, "y1": 2, "area": 7.5, "other": 2}, rel=1e-4)]
    assert found.active == [["x0 + y0 <= 5.5"]]
    assert found.frame is None
    with pytest.raises(ValueError, match="area >= 37"):
        product.design(variables, outputs=["area", "other"], subject_to="area >= 37")


def test_a_pipeline_with_texts_takes_and_gives_frames():
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    data = pandas.DataFrame({"wall size": [0.5, 1.5, 2.5, 0.5], "alloy": ["steel", "steel", "brass", "brass"]})
    strength = 2 * data["wall size"] + 3 * (data["alloy"] == "steel")
    columns = make_column_transformer((StandardScaler(), ["wall size"]), (OneHotEncoder(), ["alloy"]))
    model = backdrive.from_sklearn(make_pipeline(columns, LinearRegression()).fit(data, strength), data)
    np.testing.assert_allclose(model.eval(data)["variable"].ravel(), strength, atol=1e-5)
    with pytest.warns(backdrive.Notice, match="one of brass|steel"):
        found = model.design(data, outputs="strength", subject_to="strength >= 5.5", near=data[:1])
    size, alloy, *rest = found.frame.iloc[0]
    assert alloy == "steel"
    assert [size, *rest] == pytest.approx([1.25, 5.5, 0.375], rel=1e-3)


@pytest.mark.filterwarnings("ignore::backdrive.Notice")
@pytest.mark.parametrize("other", ["brass  ", "steel"])
def test_blanks_that_the_model_has_learnt_are_followed(other, tmp_path):
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    data = pandas.DataFrame({"size ": [0.5, 1.5, 2.5, 0.5], "alloy": ["steel ", "steel ", other, other]})
    strength = 2 * data["size "] + 3 * (data["alloy"] == "steel ")
    columns = make_column_transformer((OneHotEncoder(), ["alloy"]), remainder="passthrough")
    model = backdrive.from_sklearn(make_pipeline(columns, LinearRegression()).fit(data, strength), data)
    data.to_csv(path := tmp_path / "data.csv", index=False)

    def best(variables):
        design = model.design(variables, outputs="y", maximize="y", top=1, device="cpu").designs[0]
        return design["alloy"], round(design["y"], 3)

    data.to_excel(workbook := tmp_path / "data.xlsx", index=False)
    for table in (path, workbook):
        np.testing.assert_allclose(model.eval(table)["variable"].ravel(), strength, atol=1e-5)
    listed = {"size ": (0.5, 2.5), "alloy": [other, "steel "]}
    assert best(data) == best(path) == best(workbook) == best(listed) == ("steel ", 8)
    (spaced := tmp_path / "listed.csv").write_text(f"name,min,max,kind\nsize,0.5,2.5,\nalloy,,,{other} | {other}\n")
    assert best(spaced) == (other, 5)

    # A row has its own category, even if one that looks alike is the only one that is listed.
    variables, rows = {"size ": (0.5, 2.5), "alloy": [other]}, data[:2].assign(y=strength[:2])
    with pytest.raises(ValueError, match='"steel ", which is none of its choices'):
        model.design(variables, outputs="y", subject_to="y >= 0", near=rows, device="cpu")
    with pytest.raises(ValueError, match='"steel ", which is none of its choices'):
        model.fit(variables, rows[["alloy", "y"]], outputs="y", sigma=1, device="cpu")

    found = model.design(listed, outputs="y", subject_to="y >= 0", near=data[1::2], device="cpu")
    assert list(found.frame.index) == [1, 3]
    assert list(found.frame["alloy"]) == ["steel ", other]


@pytest.mark.filterwarnings("ignore::backdrive.Notice")
def test_a_gap_that_the_model_has_learnt_is_a_choice(tmp_path):
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    (path := tmp_path / "data.csv").write_text("size,filler\n0.5,talc\n1.5,None\n2.5,chalk\n0.5,\n1.5,talc\n")
    data = pandas.read_csv(path)
    columns = make_column_transformer((OneHotEncoder(), ["filler"]), remainder="passthrough")
    pipeline = make_pipeline(columns, LinearRegression()).fit(data, 2 * data["size"] + 3 * data["filler"].isna())
    model = backdrive.from_sklearn(pipeline, data)
    for variables in (path, data, {"size": (0.5, 2.5), "filler": ["", "talc"]}):
        best = model.design(variables, outputs="y", maximize="y", top=1, device="cpu").designs[0]
        assert best["y"] == pytest.approx(8, abs=1e-3)
        row = pandas.DataFrame([best], dtype=object)[["size", "filler"]]
        assert pipeline.predict(row) == pytest.approx(8, abs=1e-3)
    found = model.design(data, outputs="y", near=data[1:2], subject_to="y >= 7", device="cpu")
    assert found.designs[0]["size"] == pytest.approx(2, abs=1e-3)


@pytest.mark.filterwarnings("ignore::backdrive.Notice")
@pytest.mark.parametrize("codes", [[101, 104, 207], [1, 2, 5]])
def test_the_categories_of_trees_are_those_of_the_data(codes):
    from sklearn.ensemble import HistGradientBoostingRegressor

    data = pandas.DataFrame({"press": pandas.Categorical(codes * 40), "heat": np.linspace(0, 1, 120)})
    trees = HistGradientBoostingRegressor(max_iter=30).fit(data, data["heat"] + [0, 1, 2] * 40)
    model = backdrive.from_sklearn(trees, data)
    for code in range(codes[0], codes[0] + 5):
        job = {"outputs": "y", "minimize": "y", "subject_to": f"press == {code}", "starts": 16, "device": "cpu"}
        if code in codes:
            assert model.design(data, **job).designs[0]["press"] == code
        else:
            with pytest.raises(Exception, match="no design"):
                model.design(data, **job)


def test_an_estimator_without_a_column_transformer_keeps_its_column_names():
    from sklearn.linear_model import LinearRegression

    data = pandas.DataFrame({"a": [0.0, 1, 0], "b": [0.0, 0, 1]})
    model = backdrive.from_sklearn(LinearRegression().fit(data, [0, 1, 10]))
    assert model.eval(data[["b", "a"]])["variable"].ravel() == pytest.approx([0, 1, 10], abs=1e-5)
    plain = backdrive.from_sklearn(LinearRegression().fit(data.to_numpy(), [0, 1, 10]))
    assert plain.grad("sum(variable)", [[0, 0]])["X"].ravel() == pytest.approx([1, 10])


def test_a_variable_called_distance_and_a_row_with_no_answer(linear):
    rows = [{"distance": 0.9, "b": 0.1}, {"distance": 0.0, "b": 0.1}]
    with pytest.warns(backdrive.Notice, match="1 of 2 rows have no answer"):
        found = linear.design(
            {"distance": (0, 1), "b": (0, 1)}, near=rows, fix="distance", subject_to="distance + b >= 1.5"
        )
    assert [found.designs[0][name] for name in ("distance", "b", "distance_")] == pytest.approx([0.9, 0.6, 0.5], 1e-5)
    assert set(found.designs[1].values()) == {None}
    assert found.missed == [[], ["distance + b >= 1.5: missed by 5.0000e-1"]]


def test_a_set_of_numbers_is_a_choice_and_a_list_of_two_is_unclear(linear):
    found = linear.design({"a": {0.1, 0.7}, "b": [1, 2, 4]}, maximize="a + b", subject_to="a + b < 4.7", top=1)
    assert [found.designs[0]["a"], found.designs[0]["b"]] == [0.1, 4]
    with pytest.raises(ValueError, match="may be a range"):
        linear.design({"a": [0, 1], "b": (0, 1)}, maximize="a")


def test_a_wide_integer_crosses_a_curved_limit_where_that_is_nearer_than_another_category():
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    random = np.random.default_rng(3)
    data = pandas.DataFrame({
        "income": random.uniform(2e4, 2e5, 400).round(),
        "debt": random.uniform(0, 0.8, 400),
        "term": random.choice(["short", "middle", "long"], 400),
        "home": random.choice(["own", "rent", "other"], 400),
    })
    merit = data.income / 4e4 - 6 * data.debt + 1.2 * (data.term == "middle") + (data.home == "own") - 1
    columns = make_column_transformer((StandardScaler(), ["income", "debt"]), (OneHotEncoder(), ["term", "home"]))
    lender = make_pipeline(columns, LogisticRegression()).fit(data, merit + random.normal(0, 0.5, 400) > 0)
    rows = data[~lender.predict(data)]

    # The logit is linear in the income, so each pair of categories has a least income that is known.
    nearest = np.full(len(rows), np.inf)
    for term in set(data.term):
        for home in set(data.home):
            changed = rows.assign(term=term, home=home)
            logit = lender.decision_function(changed)
            slope = lender.decision_function(changed.assign(income=changed.income + 1)) - logit
            rise = np.ceil(np.maximum(0, -logit / slope))
            distance = rise / np.ptp(data.income) + (rows.term != term) + (rows.home != home)
            nearest = np.minimum(nearest, np.where(rows.income + rise <= data.income.max(), distance, np.inf))
    rows, nearest = rows[np.isfinite(nearest)], nearest[np.isfinite(nearest)]

    model = backdrive.from_sklearn(lender, data)
    with pytest.warns(backdrive.Notice, match="`income` is an integer"):
        found = model.design(data, outputs=["no", "yes"], subject_to="yes > 0.5", near=rows, fix="debt", device="cpu")
    np.testing.assert_allclose(found.frame["distance"], nearest, atol=1e-4)


def test_arrays_as_variables_data_and_conditions(linear):
    # Each element stops at its cap, or else at its own upper limit.
    variables = {"x": (0, np.array([1.0, 5.0]))}
    found = linear.design(variables, inputs={"cap": [3, 2]}, maximize="sum(x)", subject_to="x <= cap", starts=8)
    assert found.arrays[0]["x"] == pytest.approx([1, 2])
    assert found.designs[0]["x[1]"] == pytest.approx(2)
    assert found.active[0] == ["max of x[0]", "x <= cap at [1]"]

    inputs = {"x": [[0, 0]], "cap": [3, 2]}
    done = linear.optimize(inputs, maximize="sum(x)", subject_to="x <= cap", bounds={"x": (0, [1, 5])})
    assert done.inputs["x"].tolist() == [[1, 2]]
    with pytest.raises(TypeError, match="lr"):
        linear.optimize(inputs, maximize="sum(x)", subject_to="x <= cap", lr=0.1)
