"""What skl2onnx and onnxmltools write, beside ONNX Runtime. `nox -s classical` has the packages."""

import importlib

import numpy as np
import pytest

import ferrule as fr
from support.examples import example
from support.exports import STRICT, run_program
from support.onnx_models import check

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]
pd, skl2onnx, onnxmltools = map(pytest.importorskip, ["pandas", "skl2onnx", "onnxmltools"])

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 5), np.float32)
GAPS = np.where(RANDOM.random(X.shape) < 0.1, np.nan, X)
AMOUNT = X[:, 0] + X[:, 1] * X[:, 2]
TWO, THREE = np.int64(AMOUNT > 0), np.digitize(AMOUNT, [-0.5, 0.5])
NAMES = np.array(["low", "mid", "très haut"])[THREE]


def made(path, *arguments, **options):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)(*arguments, **options)


def sk(path, *arguments, **options):
    return made(f"sklearn.{path}", *arguments, **options)


def seeded(estimator):
    seeds = {name: 0 for name in estimator.get_params() if name.endswith("random_state")}
    return estimator.set_params(**seeds)


@pytest.mark.parametrize(
    ("estimator", "x", "y"),
    [
        (sk("ensemble.RandomForestClassifier", 9), GAPS, TWO),
        (sk("ensemble.ExtraTreesRegressor", 9), X, np.stack([AMOUNT, THREE], 1)),
        (sk("ensemble.GradientBoostingClassifier", n_estimators=9), X, NAMES),
        (sk("ensemble.HistGradientBoostingClassifier", max_iter=9), GAPS, TWO),
        (sk("ensemble.AdaBoostClassifier", n_estimators=3), X, THREE),
        (sk("linear_model.LogisticRegression"), X, NAMES),
        (sk("linear_model.RidgeClassifier"), X, TWO),
        (sk("svm.SVC", kernel="poly"), X, NAMES),
        (sk("svm.SVC", probability=True), X, THREE),
        (sk("svm.SVR"), X, AMOUNT),
        (sk("svm.OneClassSVM"), X, None),
        (sk("neighbors.KNeighborsClassifier"), X, NAMES),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scikit_learn(estimator, x, y):
    check(skl2onnx.to_onnx(seeded(estimator).fit(x, y), x[:1]), {"X": x}, {"X": x[:1]})


def test_a_pipeline_on_a_data_frame_with_unknown_and_missing_values():
    towns, sizes = RANDOM.choice(["Oslo", "Köln", ""], 300), RANDOM.choice([*"SML"], 300)
    table = pd.DataFrame({"real": GAPS[:, 0], "whole": THREE, "town": towns, "size": sizes})
    fill = sk("impute.SimpleImputer", missing_values="", strategy="most_frequent")
    hot = sk("preprocessing.OneHotEncoder", handle_unknown="ignore")
    scaled = sk("impute.SimpleImputer"), sk("preprocessing.StandardScaler")
    features = sk(
        "compose.make_column_transformer",
        (sk("pipeline.make_pipeline", *scaled), ["real"]),
        (sk("pipeline.make_pipeline", fill, hot), ["town"]),
        (hot, ["whole"]),
        (sk("preprocessing.OrdinalEncoder"), ["size"]),
    )
    pipeline = sk("pipeline.make_pipeline", features, sk("ensemble.RandomForestClassifier", 9))
    source = skl2onnx.to_onnx(seeded(pipeline).fit(table, NAMES), table[:1])
    table.loc[::7, "town"] = "Lima"
    labels, _ = check(source, feed := {n: table[[n]].to_numpy() for n in table})(**feed)
    assert labels.tolist() == pipeline.predict(table).tolist()


def boosted(path, x, y, fitting=None, **options):
    estimator = made(path, n_estimators=9, n_jobs=1, **options).fit(x, y, **fitting or {})
    types = [("X", made("onnxmltools.convert.common.data_types.FloatTensorType", [None, 5]))]
    convert = getattr(onnxmltools, f"convert_{path.partition('.')[0]}")
    return estimator, convert(estimator, initial_types=types)


@pytest.mark.parametrize(
    ("path", "y"),
    [
        ("lightgbm.LGBMClassifier", TWO),
        ("lightgbm.LGBMClassifier", NAMES),
        ("lightgbm.LGBMRegressor", AMOUNT),
        ("xgboost.XGBClassifier", TWO),
        ("xgboost.XGBClassifier", THREE),
        ("xgboost.XGBRegressor", AMOUNT),
    ],
)
def test_boosters_with_missing_values(path, y):
    check(boosted(path, GAPS, y)[1], {"X": GAPS}, {"X": GAPS[:1]})


def test_lightgbms_categories():
    x = np.column_stack([GAPS[:, :4], np.arange(300, dtype=np.float32) % 12])
    y, fitting = np.int64(x[:, 4] % 3 == 0) ^ TWO, {"categorical_feature": [4]}
    _, source = boosted("lightgbm.LGBMClassifier", x, y, fitting, min_data_per_group=5)
    assert b"BRANCH_EQ" in source.SerializeToString()
    check(source, {"X": x})


def test_a_margin_with_no_negative_leaf_is_still_a_margin():
    """ONNX Runtime compares such a margin with 0.5, and so contradicts its own probabilities."""
    estimator, source = boosted("xgboost.XGBClassifier", X, 1 - TWO, gamma=1e6, base_score=0.45)
    labels, odds = fr.compile(source)(X)
    assert labels.tolist() == estimator.predict(X).tolist()
    np.testing.assert_allclose(odds, estimator.predict_proba(X), atol=1e-6)


def test_the_example(tmp_path, capsys):
    example("classify_table.py").main(str(tmp_path))
    assert "500 of 500 agree" in capsys.readouterr().out
    assert "output_label[0]" in run_program(tmp_path, "example/main.c", *STRICT)
