# The linear algebra of a block of eight rows. A *panel* is their copy in float64, cut
# into tiles of four rows by four columns: tile 2 k + half holds columns 4 k onwards.
# The last ones are padded with zeros.

from ..common.block_root cimport ROWS
from ..common.lanes cimport (
    Aligned,
    Lanes,
    Real,
    lanes_at,
    lanes_from,
    load,
    prefetch,
    splat,
    store,
)
from ..common.rows cimport DenseRow
from ..common.transpose cimport lanes_pick


cdef struct Tile:
    Aligned a
    Aligned b
    Aligned c
    Aligned d

# The rows of a later block. Each sweep fetches one or two of them, a little with each
# tile; fetching.pxd says why.
cdef struct Coming:
    const char* rows[ROWS]
    Py_ssize_t tile_bytes


cdef inline void fetch_with(const Coming* coming, int row, Py_ssize_t k) noexcept nogil:
    prefetch(coming.rows[row] + k * coming.tile_bytes)


cdef inline Py_ssize_t tiles_across(Py_ssize_t n_columns) noexcept nogil:
    return (n_columns + 3) >> 2


cdef inline Lanes row_in(const Tile* panel, Py_ssize_t k, int row) noexcept nogil:
    return (<const Aligned*>(panel + 2 * k))[row]


cdef inline Lanes last_lanes(const Real* values, Py_ssize_t size) noexcept nogil:
    """The one to three values that fill no tile, and zeros."""
    values += size & ~3
    return lanes_from(
        values[0], values[1] if size & 2 else 0.0,
        values[2] if size & 3 == 3 else 0.0, 0,
    )


cdef inline Tile no_sums() noexcept nogil:
    return Tile(splat(0), splat(0), splat(0), splat(0))


cdef inline void add_products(Tile* sums, Tile x, Lanes other, int skip) noexcept nogil:
    """Of `other` with each row of x but the first `skip`."""
    if skip < 1:
        sums.a += x.a * other
    if skip < 2:
        sums.b += x.b * other
    if skip < 3:
        sums.c += x.c * other
    if skip < 4:
        sums.d += x.d * other


cdef inline Lanes totals(Tile t) noexcept nogil:
    """The sum of each row."""
    cdef Lanes ab = lanes_pick(t.a, t.b, 0, 5, 2, 7) + lanes_pick(t.a, t.b, 1, 4, 3, 6)
    cdef Lanes cd = lanes_pick(t.c, t.d, 0, 5, 2, 7) + lanes_pick(t.c, t.d, 1, 4, 3, 6)
    return lanes_pick(ab, cd, 0, 1, 6, 7) + lanes_pick(ab, cd, 2, 3, 4, 5)


cdef inline void keep_tile(Tile x, Tile* place, Tile* squares) noexcept nogil:
    place.a, place.b, place.c, place.d = x.a, x.b, x.c, x.d
    squares.a += x.a * x.a
    squares.b += x.b * x.b
    squares.c += x.c * x.c
    squares.d += x.d * x.d


cdef inline void copy_rows(
    int half, const DenseRow* rows, const double* w, const Coming* coming, Tile* panel,
    double* products, double* norms,
) noexcept nogil:
    """Fill half of the panel, and find x . w and |x|^2 of its rows."""
    cdef DenseRow a = rows[4 * half], b = rows[4 * half + 1]
    cdef DenseRow c = rows[4 * half + 2], d = rows[4 * half + 3]
    cdef Py_ssize_t k, size = a.size
    cdef Tile x, sums = no_sums(), squares = no_sums()
    for k in range(size >> 2):
        fetch_with(coming, half, k)
        x = Tile(
            load(a.values + 4 * k), load(b.values + 4 * k),
            load(c.values + 4 * k), load(d.values + 4 * k),
        )
        add_products(&sums, x, load(w + 4 * k), 0)
        keep_tile(x, panel + 2 * k + half, &squares)
    if size & 3:
        fetch_with(coming, half, size >> 2)
        x = Tile(
            last_lanes(a.values, size), last_lanes(b.values, size),
            last_lanes(c.values, size), last_lanes(d.values, size),
        )
        add_products(&sums, x, last_lanes(w, size), 0)
        keep_tile(x, panel + 2 * (size >> 2) + half, &squares)
    store(products + 4 * half, totals(sums))
    store(norms + 4 * half, totals(squares))


cdef inline Lanes products_with(
    int half, const Tile* panel, Py_ssize_t size, const double* w
) noexcept nogil:
    cdef Py_ssize_t k
    cdef Tile sums = no_sums()
    for k in range(size >> 2):
        add_products(&sums, panel[2 * k + half], load(w + 4 * k), 0)
    if size & 3:
        add_products(&sums, panel[2 * (size >> 2) + half], last_lanes(w, size), 0)
    return totals(sums)


cdef inline Tile gram_tile(
    int half, int first, int count, const Tile* readers, const Tile* panel,
    Py_ssize_t size, const Coming* coming, int fetched,
) noexcept nogil:
    """For 3 or 4 rows j from `first` on: their products with the half's readers i > j.

    That is as many sums as the registers hold. Two coming rows are fetched.
    """
    cdef Py_ssize_t k
    cdef int skip = first + 1 - 4 * half
    cdef Tile x, a = no_sums(), b = a, c = a, d = a
    for k in range(tiles_across(size)):
        fetch_with(coming, fetched, k)
        fetch_with(coming, fetched + 1, k)
        x = readers[2 * k + half]
        add_products(&a, x, row_in(panel, k, first), skip)
        add_products(&b, x, row_in(panel, k, first + 1), skip + 1)
        add_products(&c, x, row_in(panel, k, first + 2), skip + 2)
        if count == 4:
            add_products(&d, x, row_in(panel, k, first + 3), skip + 3)
    return Tile(totals(a), totals(b), totals(c), totals(d))


cdef inline Lanes combined(const Tile* tiles, Tile early, Tile late) noexcept nogil:
    cdef Lanes even = tiles[0].a * early.a + tiles[0].c * early.c
    cdef Lanes odd = tiles[0].b * early.b + tiles[0].d * early.d
    even, odd = even + tiles[1].a * late.a, odd + tiles[1].b * late.b
    return (even + tiles[1].c * late.c) + (odd + tiles[1].d * late.d)


cdef inline Tile spread(const double* xi, const double* factor) noexcept nogil:
    cdef Lanes steps = load(xi) * load(factor)
    return Tile(
        splat(lanes_at(steps, 0)), splat(lanes_at(steps, 1)),
        splat(lanes_at(steps, 2)), splat(lanes_at(steps, 3)),
    )


cdef inline void add_rows(
    const Tile* panel, Py_ssize_t size, const double* xi, const double* factor,
    double* w,
) noexcept nogil:
    """w += the sum of xi factor x."""
    cdef Py_ssize_t k
    cdef Tile early = spread(xi, factor), late = spread(xi + 4, factor + 4)
    cdef Lanes last
    for k in range(size >> 2):
        store(w + 4 * k, load(w + 4 * k) + combined(panel + 2 * k, early, late))
    if size & 3:
        last = combined(panel + 2 * (size >> 2), early, late)
        for k in range(3):
            if k < size & 3:
                w[(size & ~3) + k] += lanes_at(last, k)
