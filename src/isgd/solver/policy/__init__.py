"""Which method takes the next round, and the solver's tuned numbers.

    choice.py    the rules of the general loop
    lasso.py     the problems that the lasso's own loop takes
    prices.py    the costs that those rules compare
    tuning.py    all other numbers

None of this changes the optimum. Choices follow from cost formulas and never from
timings, so the same input always gives the same bits. Each number says its origin:

    [theory]    it follows from the argument beside it
    [custom]    the usual value in the literature
    [speed]     tuned by hand on `python -m bench answer paths calls`
    [safety]    tuned by hand so that `python -m bench accuracy` and tests/solver/ pass

Allowances for the rounding of float64, and the textbook limits inside the line search
and the forecast, stay beside their formulas.
"""
