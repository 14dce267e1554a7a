"""What a whole run must reach, so that it cannot pass by doing too little."""


def check_coverage(outcomes, kernel_calls):
    """Every kernel ran, and most tame fits ended at an optimum that was checked."""
    assert kernel_calls and all(kernel_calls.values()), kernel_calls
    for case, least in {"fit": 0.8, "path": 0.5}.items():
        converged, *others = (
            outcomes[f"{case}, tame: {end}"]
            for end in ("converged", "warned", "refused")
        )
        assert converged > least * (converged + sum(others)), outcomes
