# An optimizer's rule and state. scaling.pxi and weights.pxi say what the state means.

from libc.stdint cimport int64_t

from ..common.fetching cimport Fetch
from ..common.losses cimport Loss


# The fields of `DescentRule` in optimizers/rule.py.
cdef struct Rule:
    bint implicit
    double root_tolerance
    double rate_scale
    double rate_shift
    double rate_power
    double batch_size
    double momentum
    bint nesterov
    double l2
    double cumulative_l1
    double subgradient_l1
    double gravity  # a truncation takes off rate * gravity + cut
    double cut
    double threshold
    int64_t period  # 0: no truncation
    bint average
    bint fit_intercept
    bint eager  # no lazy form exists, so every step sweeps all columns
    double least_determinant  # see `is_near_singular`

# A column's weight, velocity and sum of iterates, or a change of them.
cdef struct Triple:
    double weight
    double velocity
    double sum

# What a stored weight of 1 and a stored velocity of 1 now stand for.
cdef struct Scaling:
    Triple of_weight
    Triple of_velocity

# The order of `SCALARS` in optimizers/layout.py.
cdef struct Scalars:
    double n_updates
    double rate
    double intercept
    double intercept_sum
    double intercept_gradient
    double intercept_velocity
    Scaling scaling
    double l1_total
    double truncation_total
    double renorms  # renormalisations since all columns were last settled
    double batch_rows
    double n_touched
    double loss_sum
    double loss_rows
    double null_loss_sum
    double null_loss_rows

cdef struct Model:
    Rule rule
    Loss loss
    Scalars now
    Py_ssize_t n_columns
    # One value a column; NULL where the rule has no use for it.
    double* weight
    double* velocity
    double* sum
    double* l1_paid  # the net change that L1 has made
    double* truncation_paid  # the running total at the last payment
    double* gradient
    double* stamp  # `renorms` when the column was last settled
    Scaling* past_scalings  # from each renormalisation to the latest
    Py_ssize_t max_renorms
    int64_t* touched  # the columns of the open batch; all of them if it overflows
    Py_ssize_t max_touched
    Py_ssize_t n_planes  # from `weight` on, without the stamps
    # What a step fetches meanwhile: a later dense row, or a later sparse row's columns.
    Fetch fetch
    const void* coming
    Py_ssize_t n_coming
