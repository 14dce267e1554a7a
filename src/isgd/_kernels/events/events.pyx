"""Predicting and learning one event.

A call does all or nothing. On anything unusual it returns None, and Python then checks
and converts the event, makes room for it, and hands it back as a sparse row.
"""

from cpython.mem cimport PyMem_Free
from libc.math cimport exp, fabs, isfinite

from threading import RLock

from ..common.arrays cimport doubles, integers
from ..common.rows cimport LongCsr64, dot
from ..common.softmax cimport softmax
from ..stream.calls cimport DRIFT_BEGAN, OUT_OF_MEMORY, Outcome, RowCalls, calls_of

include "../common/one_row.pxi"
include "terms.pxi"
include "reading.pxi"


cpdef enum Link:
    IDENTITY
    LOG
    LOGIT


@cython.final
cdef class Events:
    """An estimator's model, bound once for many events.

    It is also that estimator's lock: within `with events`, no quick call does anything.
    """

    cdef object lock
    cdef Py_ssize_t depth
    cdef Line line
    # To predict. The model is a stream's, or else in two arrays.
    cdef readonly bint can_predict
    cdef readonly Terms terms
    cdef object model
    cdef RowCalls* calls
    cdef const double* coef
    cdef const double* intercept
    cdef readonly Py_ssize_t width, n_columns, n_outputs
    cdef Link link
    cdef list classes
    cdef double* margins  # and then shares and scores, as many again of each
    # To learn.
    cdef bint can_learn, takes_offset
    cdef Py_ssize_t most_columns
    cdef double lowest_label, highest_label, heaviest
    cdef dict labels
    cdef object declared

    def __cinit__(self):
        self.lock, self.line = RLock(), Line()

    def __dealloc__(self):
        PyMem_Free(self.margins)

    def __enter__(self):
        self.lock.acquire()
        self.depth += 1

    def __exit__(self, kind, error, traceback):
        self.depth -= 1
        self.lock.release()

    def unbind(self):
        if self.can_predict:
            with self.lock:
                self.can_predict = self.can_learn = False
                self.model = self.terms = None

    def bind(self, model, Terms terms, Py_ssize_t width, Link link, list classes):
        """To a stream, or (coef, intercept). Vectors have `width` entries."""
        self.unbind()
        if isinstance(model, tuple):
            self.n_outputs, self.n_columns = model[0].shape
            self.coef = doubles(model[0], self.n_outputs * self.n_columns)
            self.intercept, self.calls = doubles(model[1], self.n_outputs), NULL
        else:
            self.n_outputs, self.n_columns = model.n_outputs, model.n_columns
            model = model.learner
            self.calls = calls_of(model)
        if max(width, 0 if terms is None else terms.size) > self.n_columns:
            raise ValueError("coef_ does not have an entry for each column.")
        if classes and len(classes) != max(self.n_outputs, 2):
            raise ValueError("coef_ does not have a row for each class.")
        self.margins = <double*>resized(self.margins, 8 * (3 * self.n_outputs + 1))
        self.model, self.terms, self.width = model, terms, width
        self.link, self.classes, self.can_predict = link, classes, True

    def bind_target(
        self, label_range, dict labels, declared, double heaviest, bint takes_offset,
        Py_ssize_t most_columns,
    ):
        """`labels` gives each class's index and factor; `declared` is `classes=`."""
        self.lowest_label, self.highest_label = label_range
        self.labels, self.declared, self.heaviest = labels, declared, heaviest
        self.takes_offset = takes_offset
        self.most_columns = min(most_columns, self.n_columns)
        self.can_learn = self.can_predict and self.calls != NULL

    cdef bint read_vector(self, object x) except -1:
        cdef OneRow one
        cdef Py_ssize_t k, size
        if self.width < 0 or not read_one(&one, x, self.width):
            return False
        cdef const double* values = <const double*>one.X.values
        size = one.sparse.size if one.X.columns else self.width
        self.line.clear(size)
        for k in range(size):
            if not fabs(values[k]) <= LARGEST_VALUE:
                return False
            self.line.push(one.columns[k] if one.X.columns else k, values[k])
        return True

    cdef int copy_row(self, values, columns) except -1:
        cdef Py_ssize_t k, size = len(values)
        cdef const double* value = doubles(values, size)
        cdef const int64_t* column = integers(columns, size)
        self.line.clear(size)
        for k in range(size):
            self.line.push(column[k], value[k])
        return 0

    cdef LongCsr64 row(self) noexcept:
        return LongCsr64(self.line.values, self.line.columns, self.line.size)

    # Learning.

    def learn(self, x, y, sample_weight, offset, classes):
        """Returns whether drift began, or None if it learned nothing."""
        cdef double label, shift = 0 if offset is None else as_number(offset)
        cdef double weight = 1 if sample_weight is None else as_number(sample_weight)
        cdef PyObject* known
        if not self.is_declared(classes) or self.depth or not self.can_learn:
            return None
        if self.labels is None:
            label = as_number(y)
            if not self.lowest_label <= label <= self.highest_label:
                return None
        else:
            if not (type(y) is str or is_number(y) or type(y) is NUMPY_TEXT):
                return None
            known = PyDict_GetItem(self.labels, y)
            if not known:
                return None
            label = (<tuple>known)[0]
            weight *= <double>(<tuple>known)[1]
        if not 0 < weight <= self.heaviest or (
            offset is not None and self.n_outputs > 1
        ) or not fabs(shift) <= (LARGEST_VALUE if self.takes_offset else 0):
            return None
        if isinstance(x, dict):
            if not self.join_event(<dict>x, weight):
                return None
        elif not self.read_vector(x):
            return None
        return self.step(label, weight, NULL if offset is None else &shift)

    cdef bint is_declared(self, object classes) except -1:
        if classes is None or classes is self.declared:
            return True
        return type(classes) is type(self.declared) is list and classes == self.declared

    cdef bint join_event(self, dict x, double weight) except -1:
        cdef Terms terms = self.terms
        if terms is None or not terms.is_open:
            return False
        cdef Py_ssize_t size = terms.size
        cdef bint is_usual = read_event(terms, x, self.line, True, False)
        if not is_usual or terms.size > self.most_columns:
            terms.truncate(size)
            return False
        cdef LongCsr64 row = self.row()
        terms.count_row(&row, weight)
        return True

    cdef object step(self, double y, double weight, const double* offsets):
        cdef LongCsr64 row = self.row()
        cdef RowCalls* calls = self.calls
        cdef Outcome outcome = calls.learn(calls.job, &row, y, weight, offsets)
        if outcome == OUT_OF_MEMORY:
            raise MemoryError
        return outcome == DRIFT_BEGAN

    def learn_row(self, values, columns, double y, double weight, offsets):
        """A checked row, once a stream is bound. Returns whether drift began."""
        self.copy_row(values, columns)
        return self.step(y, weight, doubles(offsets, self.n_outputs))

    # Predicting.

    def predict(self, x, offset, bint as_shares):
        """The mean or class, or each class's probability. None if x is unusual."""
        cdef double shift = 0 if offset is None else as_number(offset)
        if self.depth or not self.can_predict or not isfinite(shift):
            return None
        if offset is not None and self.n_outputs > 1:
            return None
        if isinstance(x, dict):
            if self.terms is None or not read_event(
                self.terms, <dict>x, self.line, False, False
            ):
                return None
            if self.line.has_unseen and not self.calls:  # Python has its mean effect
                return None
        elif not self.read_vector(x):
            return None
        return self.answer(NULL if offset is None else &shift, as_shares)

    def predict_row(self, values, columns, offsets, bint as_shares):
        """A checked row, once a model is bound. None if its margin overflows."""
        self.copy_row(values, columns)
        return self.answer(doubles(offsets, self.n_outputs), as_shares)

    cdef object answer(self, const double* offsets, bint as_shares):
        cdef LongCsr64 row = self.row()
        cdef Py_ssize_t k, best = 0, n_outputs = self.n_outputs
        cdef double* u = self.margins
        cdef double* shares = u + n_outputs
        if self.calls:
            self.calls.margins(self.calls.job, &row, u)
        else:
            for k in range(n_outputs):
                u[k] = dot(&row, self.coef + k * self.n_columns) + self.intercept[k]
        for k in range(n_outputs):
            if not isfinite(u[k]):
                return None
            u[k] += offsets[k] if offsets else 0
            best = k if u[k] > u[best] else best
        if self.classes is None:
            if self.link == LOGIT:
                return 1 / (1 + exp(-u[0]))
            return exp(u[0]) if self.link == LOG else u[0]
        if not as_shares:
            return self.classes[best if n_outputs > 1 else u[0] > 0]
        if self.link != LOGIT:
            raise ValueError('predict_proba_one needs loss="log_loss".')
        if n_outputs > 1:
            softmax(n_outputs, 0, u, shares, shares + n_outputs)
        else:
            shares[0], shares[1] = 1 / (1 + exp(u[0])), 1 / (1 + exp(-u[0]))
        return {self.classes[k]: shares[k] for k in range(len(self.classes))}
