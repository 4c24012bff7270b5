"""Trains a scikit-learn pipeline on a data frame, compiles it, and exports it as C.

    pip install pandas scikit-learn skl2onnx
    python examples/classify_table.py [FOLDER]

The table is made up: parcels, with a carrier, a distance and a weight that is sometimes missing.
"""

import sys

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import ferrule as fr

KM_A_DAY = {"air": 2000, "rail": 700, "road": 400}


def parcels(count: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A table, and whether each of its parcels came on time."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "carrier": random.choice(list(KM_A_DAY), count),
            "km": random.uniform(10, 3000, count).astype(np.float32),
            "kg": random.exponential(8, count).astype(np.float32),
        }
    )
    days = table["km"] / table["carrier"].map(KM_A_DAY) + table["kg"] / 20
    table.loc[random.random(count) < 0.1, "kg"] = np.nan
    return table, np.where(days > 3, "late", "on time")


def main(folder: str | None = None) -> None:
    table, outcomes = parcels(2000, seed=0)
    features = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["carrier"]), (SimpleImputer(), ["km", "kg"])
    )
    pipeline = make_pipeline(features, RandomForestClassifier(30, max_depth=8, random_state=0))
    source = to_onnx(pipeline.fit(table, outcomes), table[:1])

    model = fr.compile(source)
    fresh, _ = parcels(500, seed=1)
    labels, odds = model(**{x.name: fresh[[x.name]].to_numpy() for x in model.inputs})
    for row in range(3):
        carrier, km, _ = fresh.iloc[row]
        print(f"{km:.0f} km by {carrier}: {labels[row]}, late with odds of {odds[row]['late']:.2f}")
    print(f"{np.sum(labels == pipeline.predict(fresh))} of {len(fresh)} agree with scikit-learn")

    if folder:
        one_row = {x.name: (1, 1) for x in model.inputs}
        export = fr.export_c(source, folder, name="parcels", shapes=one_row)
        print(f"{folder}: {export.flash_bytes} bytes of tables, {export.arena_bytes} of arena")


if __name__ == "__main__":
    main(*sys.argv[1:2])
