# The columns that a row moves, copied out of the table and interleaved so that one
# vectorised step serves every storage.
#
# Dense rows hold all columns for a whole call. Sparse rows hold the centred ones, where
# even a 0 counts, and borrow the others for one row. A column is centred only while it
# is often non-zero, so a sparse row still costs O(non-zeros) on average.

from libc.stdint cimport int64_t

from ..common.lanes cimport load, prefetch, store
from ..common.rows cimport DenseRow, Row
from .state cimport Column
from ..common.transpose cimport transpose


cdef enum:
    LANES = 4

# Opens with the fields of a Column.
cdef struct Quad:
    double dual[LANES]
    double dual_lag[LANES]
    double precision[LANES]
    double precision_lag[LANES]
    double present[LANES]
    double total[LANES]
    double squares[LANES]
    double centre[LANES]
    double factor[LANES]
    double x[LANES]
    # Handed from the first half of a step to the second.
    double step[LANES]
    double scaled_step[LANES]
    double threshold[LANES]

cdef struct Panel:
    Column* table  # (columns, outputs)
    const double* factors  # NULL: all 1
    int64_t* centred  # the columns whose centre is not 0
    Py_ssize_t n_centred
    Py_ssize_t n_columns
    Py_ssize_t n_outputs
    Quad* quads  # (outputs, capacity / LANES)
    Column** lines  # where each slot came from
    Column* blank  # (outputs,), the source of spare slots
    Py_ssize_t capacity
    Py_ssize_t n_held  # this and `size` count slots, in whole quads
    Py_ssize_t size


cdef inline Quad* quads_of(const Panel* panel, Py_ssize_t output) noexcept nogil:
    return panel.quads + output * (<size_t>panel.capacity // LANES)


cdef inline Py_ssize_t count_quads(const Panel* panel) noexcept nogil:
    return <size_t>panel.size // LANES


cdef inline Column column_in(const Quad* quad, size_t lane) noexcept nogil:
    return Column(
        quad.dual[lane], quad.dual_lag[lane],
        quad.precision[lane], quad.precision_lag[lane],
        quad.present[lane], quad.total[lane], quad.squares[lane], quad.centre[lane],
    )


cdef inline double factor_of(const Panel* panel, Py_ssize_t j) noexcept nogil:
    return panel.factors[j] if panel.factors else 1.0


cdef inline void exchange(Panel* panel, size_t first, bint outward) noexcept nogil:
    """Copy the slots from `first` on out of the table, or back to it."""
    cdef size_t n_quads = count_quads(panel), n_outputs = panel.n_outputs
    cdef size_t k, q, half, lane
    cdef Column** lines = panel.lines
    cdef Column* line
    cdef Quad* quads
    cdef double* in_table[LANES]
    cdef double* in_quad[LANES]
    for k in range(n_outputs):
        quads = quads_of(panel, k)
        for q in range(first // LANES, n_quads):
            for half in range(2):
                for lane in range(LANES):
                    line = lines[q * LANES + lane] + k
                    in_table[lane] = <double*>line + half * LANES
                    in_quad[lane] = <double*>(quads + q) + (half * LANES + lane) * LANES
                if outward:
                    transpose(in_table, in_quad)
                else:
                    transpose(in_quad, in_table)


cdef inline size_t place(
    Panel* panel, size_t slot, Column* line, double factor, double x
) noexcept nogil:
    """Returns the next slot. The first output keeps `factor` and `x` for all."""
    panel.lines[slot] = line
    panel.quads[slot // LANES].factor[slot % LANES] = factor
    panel.quads[slot // LANES].x[slot % LANES] = x
    return slot + 1


cdef inline void borrow(Panel* panel, size_t size) noexcept nogil:
    """Fetch the newly placed slots, up to `size`."""
    cdef size_t first = panel.size
    while size % LANES:
        size = place(panel, size, panel.blank, 0, 0)
    panel.size = size
    exchange(panel, first, True)


cdef inline void give_back(Panel* panel, size_t first) noexcept nogil:
    exchange(panel, first, False)
    panel.size = first


cdef inline void open_panel(Panel* panel, bint dense) noexcept nogil:
    cdef Py_ssize_t slot, j, size = panel.n_columns if dense else panel.n_centred
    for slot in range(size):
        j = slot if dense else panel.centred[slot]
        place(panel, slot, panel.table + j * panel.n_outputs, factor_of(panel, j), 0)
    panel.size = 0
    borrow(panel, size)
    panel.n_held = panel.size
    # Their lines in the table are stale now, and tell a sparse row the slot instead.
    for slot in range(size):
        panel.lines[slot].present = -1 - slot


cdef inline void close_panel(Panel* panel) noexcept nogil:
    cdef size_t slot
    cdef Column* line
    panel.n_centred = 0
    for slot in range(<size_t>panel.size):
        line = panel.lines[slot]
        if panel.quads[slot // LANES].centre[slot % LANES] != 0 and line != panel.blank:
            panel.centred[panel.n_centred] = (line - panel.table) // panel.n_outputs
            panel.n_centred += 1
    give_back(panel, 0)


cdef inline void load_row(
    Panel* panel, const Row* row, const Row* coming
) noexcept nogil:
    """Also starts to fetch what the coming row will need."""
    cdef size_t size = row.size, n_outputs = panel.n_outputs, slot, held, lane, q, k
    cdef Quad* quads = panel.quads
    cdef Column* line
    cdef Panel local = panel[0]  # which the compiler knows that no store changes
    if Row in DenseRow:
        for q in range(size // LANES):
            store(quads[q].x, load(row.values + q * LANES))
        for lane in range(size % LANES):
            quads[size // LANES].x[lane] = row.values[size - size % LANES + lane]
    else:
        slot = panel.size
        for q in range(slot // LANES):
            for lane in range(LANES):
                quads[q].x[lane] = 0
        for q in range(size):
            line = local.table + row.columns[q] * n_outputs
            if line.present < 0:
                held = <Py_ssize_t>(-1 - line.present)
                quads[held // LANES].x[held % LANES] = row.values[q]
            else:
                slot = place(
                    &local, slot, line, factor_of(&local, row.columns[q]), row.values[q]
                )
        borrow(panel, slot)
        for q in range(<size_t>coming.size):
            line = local.table + coming.columns[q] * n_outputs
            prefetch(line)
            for k in range(1, n_outputs):
                prefetch(line + k)
    for k in range(1, n_outputs):
        for q in range(<size_t>count_quads(panel)):
            store(quads_of(panel, k)[q].x, load(quads[q].x))
            store(quads_of(panel, k)[q].factor, load(quads[q].factor))
