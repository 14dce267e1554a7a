# What a stream is told, and the scalars that it remembers. docs/streams.md has the
# equations, and stream/state.py owns the memory.

from libc.stdint cimport int64_t

from ..common.losses cimport Loss


cdef struct Rule:
    Loss loss
    double l1
    double l2
    double growth  # 2^(1 / half_life)
    const double* factors  # NULL: all 1
    bint has_intercept
    bint auto_alpha
    bint scaled  # the penalty is on columns divided by their scale
    bint watches  # for drift
    bint infers

# Row weights are held as multiples of `weight_unit`, the first row's. Old rows fade
# because new ones grow: a row is learned with weight * growth, and counts in the scales
# with weight * growth * emphasis. Each change of a value that is averaged over time
# adds itself, times `averaged`, to a lag. Then average = value - lag / averaged.
cdef struct Totals:
    double rows  # of positive weight
    double weight_unit
    double mass  # the sum of the weights
    double growth
    double emphasis
    double count  # the sum of growth * emphasis
    double weight  # the sum of the weights in the scales
    double squared_weight
    double entries  # non-zeros seen, but for those that the lasso held at 0
    double columns_seen
    double n_centred
    # For log links: moments of y / exp(offset), weighted by its information.
    double label_weight
    double label_mean
    double label_squares
    double origin  # of the intercept
    double spread  # of recent residuals, for Huber and pinball
    double exposure  # to the penalty: the sum of weight * rate
    double exposure_lag
    double averaged  # the sum of the averaging weights
    # Slopes of the progressive loss in log_boost: their sum since the last review,
    # and the sum of all their squares.
    double slope
    double squared_slope
    # Set at each review:
    double next_review
    double log_boost  # damping goes as exp(log_boost), and memory as its root
    double damping  # the prior precision of a column of scale 1
    double damping_lag
    double auto_ridge  # what alpha="auto" adds to that
    double auto_ridge_lag
    double memory  # d precision = min(1, memory / precision) d information
    double averaging_power
    # The progressive loss and its weight: in all, in this window and in the last.
    double losses[3]
    double scored[3]
    double window_rows
    double has_followed  # drift, at any time

# One output's view of the current row.
cdef struct Reading:
    double margin  # from which the step starts
    double kappa  # x' P x
    double move  # the implicit step's xi
    double curvature  # at the new margin, times the row's weight
    double sensitivity  # -d prediction / d damping
    double excess  # with a lasso: kappa less a Newton step's

cdef struct Example:
    double y
    double weight  # in units of the first, without growth
    const double* offsets  # for each output, as are the rest
    double* margins  # predicted before the row is learned, offsets included
    double* scores  # at those margins
    Reading* readings

# A line of the table holds a column's Scales, and then its Sums for each output.
cdef struct Model:
    Rule rule
    Totals* totals
    double* table
    double* intercepts  # Sums for each output
    int64_t* centred  # the columns whose centre is not 0
    Py_ssize_t n_columns
    Py_ssize_t n_outputs


cdef inline double* line_of(const Model* model, Py_ssize_t j) noexcept nogil:
    return model.table + j * 4 * (1 + model.n_outputs)


cdef inline double factor_of(const Model* model, Py_ssize_t j) noexcept nogil:
    return model.rule.factors[j] if model.rule.factors else 1.0
