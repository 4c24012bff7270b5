"""The example that chats with SmolLM2."""

import re

import pytest

from support.real_models import benchmarks, run_example

pytestmark = pytest.mark.downloads


def test_it_answers_each_turn_and_starts_afresh_at_an_empty_line():
    folder = benchmarks("language.cases").BUILT.folder.fetch()
    question = "What is the capital of France?\n"
    printed = run_example("chat.py", folder, typed=f"{question}{question}\n{question}")
    answers = re.findall(r"(.*?)\[\d+ tokens read and written", printed, re.DOTALL)
    assert len(answers) == 3
    # The answers are sampled, so any one of them may stray.
    assert "Paris" in "".join(answers)
