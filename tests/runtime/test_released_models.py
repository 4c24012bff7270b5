"""A saved model, its weight file and a pickle in format 1, made by release 7de4f39 on x86-64."""

import pickle
import platform
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule as fr
from ferrule.errors import InputError

FOLDER = Path(__file__).with_name("released")

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="they hold x86-64 code")


def test_they_open_run_and_can_be_saved_again(tmp_path):
    saved = fr.load(FOLDER / "model.lib")
    saved.save(tmp_path / "again.so")
    a, b = np.float32([[0, 1], [2, 0], [0, 0]]), np.ones((3, 2), np.float32)
    pickled = pickle.loads((FOLDER / "model.pickle").read_bytes())
    for model in (saved, pickled, fr.load(tmp_path / "again.so")):
        product, positions = model(a, b)
        assert_array_equal(product, (a + b) @ [[1, 2], [3, 4]])
        assert_array_equal(positions, a.nonzero())
        with pytest.raises(InputError, match="dimension 'n' is 3"):
            model(a, b[:1])
