# The sums of a narrow model, and how rows enter and leave them.
#
# With z = (1, x - centre), each row leaves a quadratic model of its loss, taken at its
# new margin. Their sum is theta' H theta / 2 - target' theta.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from ..common.lanes cimport Lanes, lanes_at, lanes_from, load, splat, store, total
from ..common.rows cimport DenseRow, Row, column
from .scales cimport Scales
from .scores cimport has_bounded_score
from .state cimport Model, Reading
from .symmetric cimport (
    QUADS,
    SLOTS,
    Line,
    Squares,
    Vector,
    add_multiple,
    add_square,
    add_squares,
)
from .vectors cimport LANES, if_nonzero


cdef extern from *:
    const double UNKNOWN "1e300"

# With 16 scalars, the matrices start on a cache line.
cdef struct Hessian:
    # The slots in use: the intercept's, and then the columns' in order of appearance.
    double size  # 0 once the model is wide
    double rows  # that it holds
    double skipped  # the leverage of the rows that `inverse` lacks
    double bandwidth  # over the spread
    double started  # the first precision of the intercept
    double shares  # the sum of the rows' weights
    double squared_shares
    double growth  # this and `origin` as they were at its last row
    double origin
    double waiting  # rows whose step is still to be taken
    double delay  # this and `saturation` set how early rows fade; see narrow.pxi
    double saturation
    # The row that is held out of the sums, if it has a weight; see heavy_row.pxi.
    double held_weight
    double held_y
    double held_offset
    double other_mass  # the sum of the weights of all other rows
    Scales scales[QUADS]
    Vector theta
    Vector target
    Vector ridge  # the user's, for each unit of exposure
    Vector cross  # this, `score_sum` and `meat`: see inference/sums.py
    Vector present  # the curvature of the rows where x is not 0
    Vector variances  # the inverse's diagonal at the last review, or UNKNOWN
    Vector scores  # the sum of move * z over the waiting rows
    Vector score_sum
    Vector held_x
    Line bread[SLOTS]  # H
    Line meat[SLOTS]
    Line inverse[SLOTS]

cdef struct Narrow:
    Hessian* sums
    int64_t* members  # the column in each slot
    uint8_t* slots  # the slot of each column, or 0
    int64_t n_in_order  # the first columns, where column j has slot j + 1
    Vector x
    Vector z
    Vector gain  # inverse @ z
    Squares late  # terms that `bread` still lacks; none between calls


cdef inline size_t count_quads(const Hessian* sums) noexcept nogil:
    return (<size_t><int>sums.size + LANES - 1) // LANES


cdef inline double mass_in_sums(const Model* model, const Hessian* sums) noexcept nogil:
    return sums.other_mass if sums.held_weight else model.totals.mass


cdef inline bint knows_units(const Model* model, const Hessian* sums) noexcept nogil:
    """Of y. No step can be taken before."""
    if has_bounded_score(model.rule.loss):
        return model.totals.spread > 0
    return sums.started > 0


cdef inline void catch_up(Narrow* narrow) noexcept nogil:
    add_squares(narrow.sums.bread, &narrow.late, count_quads(narrow.sums))


cdef inline void note_slot(Narrow* narrow, size_t slot) noexcept nogil:
    narrow.slots[narrow.members[slot]] = slot
    narrow.n_in_order += narrow.n_in_order == narrow.members[slot] == <int64_t>slot - 1


cdef inline double value_at(const Row* row, Py_ssize_t j) noexcept nogil:
    return row.values[j] if j < row.size else 0.0


cdef inline bint load_narrow(Narrow* narrow, const Row* row, double one) noexcept nogil:
    """Returns whether the row's columns fit. `one` is for the intercept's slot."""
    cdef Py_ssize_t i, j
    cdef size_t slot
    cdef uint8_t* slots = narrow.slots
    cdef Lanes last
    if Row in DenseRow and narrow.n_in_order == row.size:
        store(
            narrow.x, lanes_from(one, row.values[0], value_at(row, 1), value_at(row, 2))
        )
        for i in range(3, row.size - 3, 4):
            store(narrow.x + 1 + i, load(row.values + i))
        i = row.size - (row.size + 1) % LANES
        if 0 < i < row.size:
            last = lanes_from(
                row.values[i], value_at(row, i + 1), value_at(row, i + 2), 0
            )
            store(narrow.x + 1 + i, last)
        return True
    for slot in range(count_quads(narrow.sums)):
        store(narrow.x + slot * LANES, splat(0))
    for i in range(row.size):
        j = column(row, i)
        slot = slots[j]
        if slot == 0 and row.values[i] != 0:
            catch_up(narrow)
            if narrow.sums.size == SLOTS:
                return False
            slot = <size_t>narrow.sums.size
            narrow.members[slot], narrow.sums.variances[slot] = j, UNKNOWN
            narrow.sums.size += 1
            note_slot(narrow, slot)
        narrow.x[slot] = row.values[i]
    narrow.x[0] = one
    return True


cdef inline double centre_row(Narrow* narrow, double* kappa) noexcept nogil:
    """Fill in z, and z' inverse z as if that were diagonal. Returns z' theta."""
    cdef size_t q
    cdef Lanes z, margin = splat(0), form = margin
    for q in range(count_quads(narrow.sums)):
        z = load(narrow.x + q * LANES) - narrow.sums.scales[q].centre
        store(narrow.z + q * LANES, z)
        margin += z * load(narrow.sums.theta + q * LANES)
        form += z * z * load(narrow.sums.variances + q * LANES)
    kappa[0] = total(form)
    return total(margin)


cdef inline double centre_of(const Hessian* sums, size_t j) noexcept nogil:
    return lanes_at(sums.scales[j // LANES].centre, j % LANES)


cdef inline double curved_scale(
    const Hessian* sums, size_t j, bint about_mean
) noexcept nogil:
    """Slot j's squared scale with rows weighted by curvature, or infinity if unknown.

    Rows that the model already predicts have none, so they cannot inflate it.
    """
    cdef double first = sums.bread[j][0], scatter = sums.bread[j][j]
    if about_mean:
        scatter -= first * (first / sums.bread[0][0])
    if sums.present[j] > 0 and scatter > 1e-13 * sums.bread[j][j]:
        return scatter / sums.present[j]
    return INFINITY


cdef inline void add_quadratic(
    const Model* model, Narrow* narrow, const Reading* reading, double weight
) noexcept nogil:
    """`reading.margin` is where the step has led, less the origin and the offset."""
    cdef Hessian* sums = narrow.sums
    cdef size_t i, n_quads = count_quads(sums)
    cdef double move = reading.move, curvature = reading.curvature
    cdef Lanes present
    add_multiple(sums.target, move + curvature * reading.margin, narrow.z, n_quads)
    for i in range(0, n_quads * LANES, 4):
        store(narrow.late.vectors[narrow.late.count] + i, load(narrow.z + i))
        present = if_nonzero(load(narrow.x + i), splat(curvature))
        store(sums.present + i, load(sums.present + i) + present)
    narrow.late.factors[narrow.late.count] = curvature
    narrow.late.count += 1
    if narrow.late.count == 4:
        catch_up(narrow)
    if model.rule.infers:
        # The product of the scores before and after the step is unbiased.
        add_square(
            sums.meat, move * move * (1 + curvature * reading.kappa), narrow.z, n_quads
        )
        add_multiple(sums.cross, weight * move, narrow.z, n_quads)
        add_multiple(sums.score_sum, move, narrow.z, n_quads)
        sums.squared_shares += weight * weight
    model.totals.exposure += weight
    sums.shares += weight
    sums.growth, sums.origin = model.totals.growth, model.totals.origin


cdef inline void forget_slot(Hessian* sums, size_t j) noexcept nogil:
    """As if slot j had been at its centre in all rows. The other slots keep theta."""
    cdef size_t i
    for i in range(<size_t>sums.size):
        sums.target[i] -= sums.bread[j][i] * sums.theta[j]
        sums.bread[i][j] = sums.bread[j][i] = sums.meat[i][j] = sums.meat[j][i] = 0
    sums.target[j] = sums.cross[j] = sums.score_sum[j] = sums.present[j] = 0


cdef inline void forget_rows(const Model* model, Narrow* narrow) noexcept nogil:
    """Empty the sums. Theta keeps their rows until the next review."""
    cdef Hessian* sums = narrow.sums
    cdef size_t q
    narrow.late.count = 0
    for q in range(<size_t>sums.size):
        memset(sums.bread[q], 0, sizeof(Line))
        memset(sums.meat[q], 0, sizeof(Line))
        sums.target[q] = sums.cross[q] = sums.score_sum[q] = sums.present[q] = 0
    sums.shares = sums.squared_shares = 0
    model.totals.exposure = model.totals.next_review = 0
