import pytest

import ferrule as fr
from support.real_models import benchmarks
from support.spans import assert_spans_are_true

pytestmark = pytest.mark.downloads


def test_each_product_of_each_benchmark_model_belongs_to_the_call_that_computes_it():
    for source in dict.fromkeys(case.model for case in benchmarks("cases").CASES.values()):
        assert_spans_are_true(fr.from_onnx(source.fetch()))
