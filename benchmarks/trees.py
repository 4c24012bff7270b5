"""Times tree ensembles beside ONNX Runtime and TL2cgen, on one thread.

Run as `python -m benchmarks.trees`, with the packages of `requirements-trees.txt`. Each model is
trained on seeded data and converted with its converter's default options.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import skl2onnx
import tl2cgen
import treelite
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

import ferrule as fr
from benchmarks.cache import cached
from benchmarks.inputs import Array

FEATURES, TRAINING_ROWS, TEST_ROWS = 30, 10_000, 8_000
BATCHES = (1, 1000)
ROUNDS, ROUND_SECONDS = 15, 0.03
ESTIMATORS: dict[str, Callable[[], Any]] = {
    "forest": partial(RandomForestClassifier, 100, max_depth=12, random_state=0),
    "lightgbm": partial(
        lightgbm.LGBMClassifier, n_estimators=500, random_state=0, n_jobs=1, verbose=-1
    ),
    "xgboost": partial(xgboost.XGBRegressor, n_estimators=500, random_state=0, n_jobs=1),
}


def data() -> tuple[Array, Array]:
    x, y = make_classification(
        TRAINING_ROWS + TEST_ROWS, FEATURES, n_informative=20, random_state=0
    )
    return x.astype(np.float32), y


def train(name: str, folder: Path) -> None:
    x, y = (part[:TRAINING_ROWS] for part in data())
    estimator, types = ESTIMATORS[name](), [("input", FloatTensorType([None, FEATURES]))]
    if name == "forest":
        model = skl2onnx.to_onnx(estimator.fit(x, y), x[:1])
    elif name == "lightgbm":
        model = onnxmltools.convert_lightgbm(estimator.fit(x, y), initial_types=types)
    else:
        target = y + np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 10
        model = onnxmltools.convert_xgboost(estimator.fit(x, target), initial_types=types)
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    (folder / "estimator.pickle").write_bytes(pickle.dumps(estimator))


def build_tl2cgen(name: str, trained: Path, folder: Path) -> None:
    estimator = pickle.loads((trained / "estimator.pickle").read_bytes())
    if name == "forest":
        model = treelite.sklearn.import_model(estimator)
    elif name == "lightgbm":
        model = treelite.frontend.from_lightgbm(estimator.booster_)
    else:
        model = treelite.frontend.from_xgboost(estimator.get_booster())
    folder.mkdir()
    start, options = time.perf_counter(), {"quantize": 1, "parallel_comp": 16}
    tl2cgen.export_lib(model, "gcc", folder / "model.so", params=options, nthread=1)
    (folder / "seconds").write_text(f"{time.perf_counter() - start:.0f}")


def compile_seconds(source: Path) -> float:
    """In a fresh process with an empty cache, imports included."""
    script = "import sys, ferrule; ferrule.compile(sys.argv[1])"
    with TemporaryDirectory() as cache:
        start, environment = time.perf_counter(), os.environ | {"FERRULE_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", script, source], env=environment, check=True)
        return time.perf_counter() - start


def scores(outputs: Any) -> Array:
    """The last output, as a matrix."""
    last = outputs[-1] if isinstance(outputs, list | tuple) else outputs
    return np.array([list(row.values()) for row in last]) if isinstance(last, list) else last


def seconds(engine: Callable[[Array], object], batches: list[Array]) -> float:
    """Of a call. The rows change, since a CPU would learn the branches that one row takes."""
    engine(batches[-1])
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        engine(batches[calls % len(batches)])
        calls += 1
    return elapsed / calls


def compare(name: str, *, with_tl2cgen: bool, with_compile: bool) -> None:
    trained = cached(f"trees/{name}", partial(train, name))
    source, x = trained / "model.onnx", data()[0][TRAINING_ROWS:]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session, model = onnxruntime.InferenceSession(source, options), fr.compile(source, threads=1)
    key = model.inputs[0].name
    engines: dict[str, Callable[[Array], Any]] = {
        "Ferrule": model,
        "ONNX Runtime": lambda rows: session.run(None, {key: rows}),
    }
    if with_compile:
        print(f"{name}: Ferrule compiles in {compile_seconds(source):.1f} s")
    if with_tl2cgen:
        built = cached(f"trees/{name}-tl2cgen", partial(build_tl2cgen, name, trained))
        print(f"{name}: TL2cgen compiles in {(built / 'seconds').read_text()} s")
        predictor = tl2cgen.Predictor(built / "model.so", nthread=1)
        engines["TL2cgen"] = lambda rows: predictor.predict(tl2cgen.DMatrix(rows))[:, 0]
    expected = scores(engines["ONNX Runtime"](x))[:, -1]
    for label, engine in engines.items():
        # TL2cgen reads the library's own model, whose thresholds may be doubles.
        is_close = np.isclose(scores(engine(x))[:, -1], expected, rtol=0, atol=1e-4)
        if is_close.mean() < (0.99 if label == "TL2cgen" else 1):
            sys.exit(f"{name}: {label} is wrong on {np.sum(~is_close)} rows")
    for rows in BATCHES:
        batches = np.split(x, len(x) // rows)
        rounds = [[seconds(engine, batches) for engine in engines.values()] for _ in range(ROUNDS)]
        times = [statistics.median(own) for own in zip(*rounds, strict=True)]
        shown = (f"{label} {1e6 * t:,.1f} us" for label, t in zip(engines, times, strict=True))
        print(f"{name}, {rows} rows: {', '.join(shown)}; ratio {times[0] / times[1]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(ESTIMATORS)}")
    parser.add_argument("--no-tl2cgen", action="store_true", help="its first build takes minutes")
    parser.add_argument("--no-compile", action="store_true", help="do not time a cold compile")
    given = parser.parse_args()
    for chosen in given.models or ESTIMATORS:
        compare(chosen, with_tl2cgen=not given.no_tl2cgen, with_compile=not given.no_compile)
