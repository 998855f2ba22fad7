"""The manual's server, with its real models."""

import re
import sys

from processes import BUILD, ON_HOST, ROOT, run


def test_three_models_take_turns_and_keep_their_answers():
    environment = ON_HOST | {"XDG_CACHE_HOME": str(BUILD / "cache"), "OMP_NUM_THREADS": "1"}
    lines = run(sys.executable, ROOT / "python/examples/three_models.py", env=environment).stdout.splitlines()
    answers, figures = lines[:-3], [map(int, re.findall(r"\d+", line)) for line in lines[-3:]]
    assert len(answers) == 9 and len(set(answers)) == 3 and "Error" not in "".join(answers)
    assert any(answer.startswith("writer: 'One card can hold ") for answer in answers)
    for live, sleeps, saved in figures:
        assert live > 0 and sleeps >= 1 and saved <= 1.1 * live + 1
