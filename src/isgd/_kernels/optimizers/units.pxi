# What L2, momentum and averaging do to all columns alike, kept in six scalars.
#
# Between two rows that hold it, a column's weight, velocity and sum change linearly.
# So the stored values stay as they are, and a step changes only their `Units`.
#
# When the units have shrunk too far to be inverted accurately, an era ends and they
# start afresh. The ledger then tells how to carry a column from the era in which it was
# last needed, so that neither strong L2 nor momentum sweeps all the columns.

from libc.math cimport fabs


cdef inline Units fresh_units() noexcept nogil:
    return Units(Triple(1, 0, 0), Triple(0, 1, 0))


cdef inline double scale_of(const Model* model) noexcept nogil:
    """Without momentum, the true weight is this times the stored one."""
    return model.now.units.of_weight.weight


cdef inline double flushed(double value, double least) noexcept nogil:
    """What keeps shrinking would end in slow denormals."""
    return 0.0 if fabs(value) < least else value


cdef inline Triple converted(Units units, Triple stored, double least) noexcept nogil:
    cdef Triple a = units.of_weight, b = units.of_velocity
    return Triple(
        flushed(a.weight * stored.weight + b.weight * stored.velocity, least),
        flushed(a.velocity * stored.weight + b.velocity * stored.velocity, least),
        a.sum * stored.weight + b.sum * stored.velocity + stored.sum,
    )


cdef inline double volume_of(Units units) noexcept nogil:
    cdef Triple a = units.of_weight, b = units.of_velocity
    return a.weight * b.velocity - b.weight * a.velocity


cdef inline bint is_worn(const Model* model) noexcept nogil:
    """Whether the era must end."""
    cdef Triple a = model.now.units.of_weight
    if not model.velocity:
        return not a.weight > model.rule.least_volume
    cdef double growth = max(a.weight * a.weight + a.velocity * a.velocity, 1.0)
    return not fabs(volume_of(model.now.units)) > model.rule.least_volume * growth


cdef inline Triple stored_change(const Model* model, double rate) noexcept nogil:
    """How a column's stored values answer a pull of 1 at this rate."""
    cdef Triple a = model.now.units.of_weight, b = model.now.units.of_velocity
    cdef double weight, velocity, lead
    if not model.velocity:
        weight = rate / a.weight
        return Triple(weight, 0, -a.sum * weight)
    # The true weight gains rate * lead, and the true velocity loses the rate.
    lead = 1 + model.rule.momentum * model.rule.nesterov
    rate /= volume_of(model.now.units)
    weight = rate * (lead * b.velocity + b.weight)
    velocity = -rate * (lead * a.velocity + a.weight)
    return Triple(weight, velocity, -(a.sum * weight + b.sum * velocity))


cdef inline void carry(Model* model, Py_ssize_t j, Units units) noexcept nogil:
    """Take a column into a later era."""
    cdef Triple column
    cdef double scale = units.of_weight.weight
    if model.velocity:
        column = Triple(model.weight[j], model.velocity[j], 0)
        column = converted(units, column, 1e-290)
        model.velocity[j] = column.velocity
    else:
        column.weight = flushed(scale * model.weight[j], 1e-290)
        column.sum = units.of_weight.sum * model.weight[j]
    model.weight[j] = column.weight
    if model.sum:
        model.sum[j] += column.sum
    if model.l1_paid:
        model.l1_paid[j] *= max(scale, 0.0)
    if model.truncation_paid:
        model.truncation_paid[j] *= max(scale, 0.0)


cdef inline void catch_up(Model* model, Py_ssize_t j) noexcept nogil:
    """This era's entry changes nothing, which is quicker than a branch."""
    carry(model, j, model.ledger[<Py_ssize_t>model.era[j]])
    model.era[j] = model.now.era


cdef void record_era(Model* model) noexcept nogil:
    """Bring the ledger to the end of this era, and open the next one."""
    cdef Py_ssize_t era = <Py_ssize_t>model.now.era
    cdef Units ended = model.now.units
    cdef Units* entry = model.ledger + era
    entry[0], entry[1] = ended, fresh_units()
    model.now.era += 1
    while entry > model.ledger:
        entry -= 1
        # Once an entry has vanished, so have all before it.
        if entry.of_weight.weight == 0 and not model.velocity:
            break
        entry.of_weight = converted(ended, entry.of_weight, 1e-250)
        entry.of_velocity = converted(ended, entry.of_velocity, 1e-250)
