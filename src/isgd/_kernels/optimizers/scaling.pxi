# Lazy scaling: what L2, momentum and averaging do to all columns, kept in six scalars.
#
# Between two rows that hold it, a column's weight, velocity and sum change linearly.
# So the stored values stay as they are, and a step changes only that linear map.
#
# When the map is too near singular to invert, it is renormalised to the identity. Each
# column has a stamp, the count of renormalisations when it was last needed, and
# `past_scalings[stamp]` brings it up to date. So no step need sweep all the columns.

from libc.math cimport fabs


cdef inline Scaling identity() noexcept nogil:
    return Scaling(Triple(1, 0, 0), Triple(0, 1, 0))


cdef inline double scale_of(const Model* model) noexcept nogil:
    """Without momentum, the true weight is this times the stored one."""
    return model.now.scaling.of_weight.weight


cdef inline double flushed(double value, double least) noexcept nogil:
    """What keeps shrinking would end in slow denormals."""
    return 0.0 if fabs(value) < least else value


cdef inline Triple converted(
    Scaling scaling, Triple stored, double least
) noexcept nogil:
    cdef Triple a = scaling.of_weight, b = scaling.of_velocity
    return Triple(
        flushed(a.weight * stored.weight + b.weight * stored.velocity, least),
        flushed(a.velocity * stored.weight + b.velocity * stored.velocity, least),
        a.sum * stored.weight + b.sum * stored.velocity + stored.sum,
    )


cdef inline double determinant_of(Scaling scaling) noexcept nogil:
    cdef Triple a = scaling.of_weight, b = scaling.of_velocity
    return a.weight * b.velocity - b.weight * a.velocity


cdef inline bint is_near_singular(const Model* model) noexcept nogil:
    """Whether the scaling must be renormalised."""
    cdef Triple a = model.now.scaling.of_weight
    if not model.velocity:
        return not a.weight > model.rule.least_determinant
    cdef double growth = max(a.weight * a.weight + a.velocity * a.velocity, 1.0)
    cdef double determinant = determinant_of(model.now.scaling)
    return not fabs(determinant) > model.rule.least_determinant * growth


cdef inline Triple stored_change(const Model* model, double rate) noexcept nogil:
    """How a column's stored values answer a score of 1 at this rate."""
    cdef Triple a = model.now.scaling.of_weight, b = model.now.scaling.of_velocity
    cdef double weight, velocity, lead
    if not model.velocity:
        weight = rate / a.weight
        return Triple(weight, 0, -a.sum * weight)
    # The true weight gains rate * lead, and the true velocity loses the rate.
    lead = 1 + model.rule.momentum * model.rule.nesterov
    rate /= determinant_of(model.now.scaling)
    weight = rate * (lead * b.velocity + b.weight)
    velocity = -rate * (lead * a.velocity + a.weight)
    return Triple(weight, velocity, -(a.sum * weight + b.sum * velocity))


cdef inline void carry(Model* model, Py_ssize_t j, Scaling scaling) noexcept nogil:
    """Multiply a scaling into a column's stored values."""
    cdef Triple column
    cdef double scale = scaling.of_weight.weight
    if model.velocity:
        column = Triple(model.weight[j], model.velocity[j], 0)
        column = converted(scaling, column, 1e-290)
        model.velocity[j] = column.velocity
    else:
        column.weight = flushed(scale * model.weight[j], 1e-290)
        column.sum = scaling.of_weight.sum * model.weight[j]
    model.weight[j] = column.weight
    if model.sum:
        model.sum[j] += column.sum
    if model.l1_paid:
        model.l1_paid[j] *= max(scale, 0.0)
    if model.truncation_paid:
        model.truncation_paid[j] *= max(scale, 0.0)


cdef inline void catch_up(Model* model, Py_ssize_t j) noexcept nogil:
    """The newest scaling is the identity, which is quicker than a branch."""
    carry(model, j, model.past_scalings[<Py_ssize_t>model.stamp[j]])
    model.stamp[j] = model.now.renorms


cdef void record_scaling(Model* model) noexcept nogil:
    """Multiply the present scaling into all past ones, and append the identity."""
    cdef Py_ssize_t renorms = <Py_ssize_t>model.now.renorms
    cdef Scaling ended = model.now.scaling
    cdef Scaling* entry = model.past_scalings + renorms
    entry[0], entry[1] = ended, identity()
    model.now.renorms += 1
    while entry > model.past_scalings:
        entry -= 1
        # Once an entry has vanished, so have all before it.
        if entry.of_weight.weight == 0 and not model.velocity:
            break
        entry.of_weight = converted(ended, entry.of_weight, 1e-250)
        entry.of_velocity = converted(ended, entry.of_velocity, 1e-250)
