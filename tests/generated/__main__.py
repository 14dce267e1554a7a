"""`python -m generated CASES FIRST_SEED` prints each failure, then all outcomes."""

import faulthandler
import sys
import traceback
from collections import Counter

from generated.cases import run_case
from generated.coverage import check_coverage
from generated.internals import counted_kernels

n_cases, first = map(int, sys.argv[1:])
outcomes = Counter()
with counted_kernels() as kernel_calls:
    for seed in range(first, first + n_cases):
        faulthandler.dump_traceback_later(120, exit=True)
        print(f"seed {seed}", end="\r", file=sys.stderr)  # the last word after a crash
        try:
            outcomes[run_case(seed)] += 1
        except Exception:
            outcomes["FAILED"] += 1
            print(f"FAILED seed {seed}\n{traceback.format_exc(-4)}", flush=True)
for outcome, count in sorted(outcomes.items()):
    print(f"{count:8} {outcome}")
if n_cases >= 1500:
    check_coverage(outcomes, kernel_calls)
sys.exit("FAILED" in outcomes)
