"""A short run of the generated cases. `.ci/sanitize` makes the long one."""

import pytest
from generated.cases import run_case


@pytest.mark.parametrize("first", range(0, 1500, 100))
def test_calls_are_right_or_refused_without_a_trace(first):
    for seed in range(first, first + 100):
        try:
            run_case(seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.mark.parametrize(
    "seed", [9441, 14106, 29098, 35335, 54015, 66481, 90704, 312825, 403703]
)
def test_seeds_that_once_failed(seed):
    run_case(seed)
