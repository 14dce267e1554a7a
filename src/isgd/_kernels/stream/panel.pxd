# The columns that a row moves, copied out of the table and interleaved so that one
# vectorised step serves every storage.
#
# Dense rows hold all columns for a whole call. Sparse rows hold the centred ones, where
# even a 0 counts, and borrow the others for one row. A column is centred only while it
# is often non-zero, so a sparse row still costs O(non-zeros) on average.

from ..common.lanes cimport Lanes, lanes_at, load, prefetch, splat
from ..common.rows cimport DenseRow, Row
from ..common.transpose cimport transpose
from .scales cimport Scales
from .state cimport Model, factor_of, line_of
from .vectors cimport LANES


cdef struct Sums:
    Lanes dual
    Lanes dual_lag
    Lanes precision
    Lanes precision_lag

# Four columns. The last fields here and in Cell pass between the halves of a step.
cdef struct Quad:
    Scales scales
    Lanes factor
    Lanes x
    Lanes counted  # the rise of `scales.squares`
    Lanes reach
    Lanes threshold

# Four columns of one output.
cdef struct Cell:
    Sums sums
    Lanes step

cdef struct Panel:
    Quad* quads
    Cell* cells  # (quads, outputs)
    double** lines  # where each slot came from
    double* blank  # the line of spare slots
    const char* ahead  # the values of the next dense row
    size_t ahead_step
    double** coming  # the lines of the next sparse row
    size_t n_coming
    size_t capacity
    size_t n_held  # this and `size` count slots, in whole quads
    size_t size


cdef inline void set_lane(Lanes* lanes, size_t slot, double value) noexcept nogil:
    (<double*>lanes)[slot % LANES] = value


cdef inline void exchange(
    Panel* panel, size_t first, size_t n_outputs, bint outward
) noexcept nogil:
    """Copy the slots from `first` on out of the table, or back to it."""
    cdef size_t k, q, lane, n_quads = panel.size // LANES
    cdef double** lines = panel.lines
    cdef Quad* quads = panel.quads
    cdef Cell* cells = panel.cells
    cdef double* tile
    cdef double* in_table[LANES]
    cdef double* in_panel[LANES]
    for q in range(first // LANES, n_quads):
        for k in range(1 + n_outputs):
            tile = <double*>(quads + q)
            if k:
                tile = <double*>(cells + q * n_outputs + k - 1)
            for lane in range(LANES):
                in_table[lane] = lines[q * LANES + lane] + k * LANES
                in_panel[lane] = tile + lane * LANES
            if outward:
                transpose(in_table, in_panel)
            else:
                transpose(in_panel, in_table)


cdef inline size_t place(
    Panel* panel, size_t slot, double* line, double factor, double x
) noexcept nogil:
    """Returns the next slot."""
    panel.lines[slot] = line
    set_lane(&panel.quads[slot // LANES].factor, slot, factor)
    set_lane(&panel.quads[slot // LANES].x, slot, x)
    return slot + 1


cdef inline void borrow(Panel* panel, size_t size, size_t n_outputs) noexcept nogil:
    """Fetch the newly placed slots, up to `size`."""
    cdef size_t first = panel.size
    while size % LANES:
        size = place(panel, size, panel.blank, 0, 0)
    panel.size = size
    exchange(panel, first, n_outputs, True)


cdef inline void give_back(Panel* panel, size_t first, size_t n_outputs) noexcept nogil:
    exchange(panel, first, n_outputs, False)
    panel.size = first


cdef inline void open_panel(
    Panel* panel, const Model* model, bint dense
) noexcept nogil:
    cdef Py_ssize_t slot, j
    cdef Py_ssize_t size = model.n_columns if dense else <size_t>model.totals.n_centred
    for slot in range(size):
        j = slot if dense else model.centred[slot]
        place(panel, slot, line_of(model, j), factor_of(model, j), 0)
    panel.size = 0
    borrow(panel, size, model.n_outputs)
    panel.n_held = panel.size
    # Their lines in the table are stale now, and tell a sparse row the slot instead.
    for slot in range(size):
        panel.lines[slot][0] = -1 - slot


cdef inline void close_panel(Panel* panel, const Model* model) noexcept nogil:
    cdef size_t slot, count = 0, stride = line_of(model, 1) - model.table
    for slot in range(panel.size):
        if lanes_at(panel.quads[slot // LANES].scales.centre, slot % LANES) != 0:
            model.centred[count] = (panel.lines[slot] - model.table) // stride
            count += 1
    model.totals.n_centred = count
    give_back(panel, 0, model.n_outputs)


cdef inline void fetch_line(const double* line, size_t n_outputs) noexcept nogil:
    cdef size_t k
    for k in range(0, LANES * (1 + n_outputs), 8):
        prefetch(line + k)


cdef inline void fetch_ahead(
    const Panel* panel, size_t q, size_t n_outputs
) noexcept nogil:
    """A quad's share of what the next row needs. In one burst, it would stall."""
    cdef size_t lane
    if q < panel.n_coming:
        for lane in range(LANES):
            fetch_line(panel.coming[q * LANES + lane], n_outputs)
    else:
        prefetch(panel.ahead + q * panel.ahead_step)


cdef inline void load_row(
    Panel* panel, const Model* model, const Row* row, const Row* coming,
    size_t n_outputs,
) noexcept nogil:
    cdef size_t size = row.size, stride = LANES * (1 + n_outputs), slot, held, q
    cdef double* line
    cdef Panel local = panel[0]  # which the compiler knows that no store changes
    cdef Model own = model[0]
    panel.ahead, panel.ahead_step = <char*>coming.values, LANES * sizeof(row.values[0])
    if Row in DenseRow:
        panel.n_coming = 0
        for q in range(size // LANES):
            local.quads[q].x = load(row.values + q * LANES)
        for slot in range(size - size % LANES, size):
            set_lane(&local.quads[slot // LANES].x, slot, row.values[slot])
    else:
        slot = panel.size
        for q in range(slot // LANES):
            local.quads[q].x = splat(0)
        for q in range(size):
            line = own.table + row.columns[q] * stride
            if line[0] < 0:
                held = <Py_ssize_t>(-1 - line[0])
                set_lane(&local.quads[held // LANES].x, held, row.values[q])
            else:
                slot = place(
                    &local, slot, line, factor_of(&own, row.columns[q]), row.values[q]
                )
        borrow(panel, slot, n_outputs)
        panel.n_coming = min(<size_t>coming.size, local.capacity) // LANES
        for q in range(panel.n_coming * LANES):
            local.coming[q] = own.table + coming.columns[q] * stride
        held = min(panel.n_coming, panel.size // LANES) * LANES  # for `fetch_ahead`
        for q in range(held, <size_t>coming.size):
            fetch_line(own.table + coming.columns[q] * stride, n_outputs)
