# The running sum behind the progressive loss.

from ..common.losses cimport Loss, is_softmax, label_for, loss_value, loss_values
from ..common.softmax cimport softmax, softmax_value


cdef enum:
    BLOCK = 16


cdef inline double class_loss(
    Loss loss, Py_ssize_t label, const double* margins, Py_ssize_t n_classes,
    double* room,
) noexcept nogil:
    cdef Py_ssize_t k
    cdef double total = 0
    if is_softmax(loss, n_classes):
        return softmax_value(softmax(n_classes, label, margins, room, room + n_classes))
    for k in range(n_classes):
        total += loss_value(loss, label_for(label, k, n_classes), margins[k])
    return total


cdef inline void block_losses(
    Loss loss, Py_ssize_t size, Py_ssize_t n_outputs, const double* y,
    const double* margins, double* room, double* values,
) noexcept nogil:
    """The losses of at most BLOCK rows. `room` takes two values for each output.

    A short block is padded: the scalar tail of a vector loop may round otherwise, and
    the sum would then depend on how the rows were cut into chunks.
    """
    cdef double[BLOCK] labels, padded
    cdef Py_ssize_t i
    if n_outputs > 1:
        for i in range(size):
            values[i] = class_loss(
                loss, <Py_ssize_t>y[i], margins + i * n_outputs, n_outputs, room
            )
        return
    for i in range(BLOCK):
        labels[i] = y[i] if i < size else 0.0
        padded[i] = margins[i] if i < size else 0.0
    loss_values(loss, BLOCK, labels, padded, values)
