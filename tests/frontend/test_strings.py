"""Strings and maps at a model's edges, by every way in and out."""

import pickle

import numpy as np
import pytest

import ferrule as fr
from ferrule.errors import InputError, UnsupportedError
from support.exports import STRICT, run_program
from support.onnx_models import assert_alike, by_runtime, check, parse
from support.pipelines import FEED, pipeline


def test_a_pipeline_on_columns_survives_saving(tmp_path):
    source = pipeline()
    model = check(source, FEED)
    assert str(model.inputs[0]) == "town: string[rows, 1]"
    model.save(tmp_path / "model.so")
    fr.from_onnx(source).save(tmp_path / "module")
    copies = [fr.load(tmp_path / "model.so"), pickle.loads(pickle.dumps(model))]
    for copy in (*copies, fr.compile(fr.load_module(tmp_path / "module"))):
        assert_alike(list(copy(**FEED)), by_runtime(source, FEED))
    for towns in (FEED["town"].tolist(), FEED["town"].astype(str)):
        assert model(towns, FEED["age"])[0].tolist() == model(**FEED)[0].tolist()
    with pytest.raises(InputError, match="'town' must be strings, got float32"):
        model(FEED["age"], FEED["age"])


def test_unknown_strings_equal_only_themselves_and_pass_through():
    model = parse(
        """g (string[n] a, string[n] b) => (same, both) <string[1] own = {"x"}> {
            same = Equal(a, b)
            both = Concat<axis = 0>(a, own, b)
        }""",
        opset=19,
    )
    check(model, {"a": np.array([*"xpq"], object), "b": np.array([*"xqq"], object)})


def test_computing_on_strings_is_refused():
    with pytest.raises(UnsupportedError, match="Cast of strings"):
        fr.from_onnx(parse("g (string[1] a) => (y) { y = Cast<to = 1>(a) }"))


def test_exported_c_has_a_table_of_names_and_no_malloc(tmp_path):
    fr.export_c(pipeline(), tmp_path, name="net", dims={"rows": 1})
    assert not [path for path in tmp_path.glob("*.[ch]") if "malloc" in path.read_text()]
    (tmp_path / "example/main.c").write_text(r"""
        #include <math.h>
        #include <stdio.h>
        #include "net.h"
        int main(void) {
            static int64_t arena[NET_ARENA_BYTES / 8 + 1];
            static const char *const keys[] = NET_ODDS_KEYS;
            const char *towns[] = {"Oslo", "K\303\266ln", "\"?\?/ */", "Lima"};
            const float ages[] = {20, NAN, 50, 70};
            for (int32_t i = 0; i < NET_STRING_COUNT; i++)
                if (net_string_index(net_string(i)) != i) return 1;
            if (net_string(-1) || net_string(net_string_index("Lima"))) return 2;
            for (int i = 0; i < 4; i++) {
                int32_t town = net_string_index(towns[i]), label;
                float odds[NET_ODDS_ELEMENTS];
                if (net_run(arena, &town, &ages[i], &label, odds)) return 3;
                printf("%s %s %.3f\n", net_string(label), keys[2], (double)odds[2]);
            }
            return 0;
        }""")
    labels, odds = by_runtime(pipeline(), FEED)
    expected = [f"{label} mid {row['mid']:.3f}" for label, row in zip(labels, odds, strict=True)]
    assert run_program(tmp_path, "example/main.c", *STRICT).splitlines() == expected
