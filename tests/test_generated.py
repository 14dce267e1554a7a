"""A short run of the generated cases. `.ci/sanitize` makes the long one."""

from collections import Counter

import pytest
from generated.cases import run_case
from generated.coverage import check_coverage
from generated.internals import counted_kernels


def test_calls_are_right_or_refused_without_a_trace():
    outcomes = Counter()
    with counted_kernels() as kernel_calls:
        for seed in range(1500):
            try:
                outcomes[run_case(seed)] += 1
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
    check_coverage(outcomes, kernel_calls)


ONCE_FAILED = """9441 14106 20755 29098 35335 38514 43100 54015 66481 67117 68218 69648
76229 77005 81165 82983 90704 95211 99710 312825 403703"""


@pytest.mark.parametrize("seed", [*map(int, ONCE_FAILED.split())])
def test_seeds_that_once_failed(seed):
    run_case(seed)
