# `pickle` recurses on depth, so a root hands it everything below as one flat list of records.
#
# A leaf is its own record. A branch's record is a tuple: its class, then for each field or item
# the index of that value's record. The root comes first. Derived fields are stored rather than
# recomputed, since deriving one may make a fresh variable.

cdef list flatten(object root):
    cdef Field each
    cdef list values = [root], records = []
    cdef dict indices = {id(root): 0}
    while len(records) < len(values):
        value = values[len(records)]
        if not is_branch(<PyObject *>value):
            records.append(value)
            continue
        parts = value
        if is_node(<PyObject *>value):
            parts = [getattr(value, each.name) for each in (<Layout>type(value)).fields.values()]
        record = [type(value)]
        for part in parts:
            index = indices.setdefault(id(part), len(values))
            if index == len(values):
                values.append(part)
            record.append(index)
        records.append(tuple(record))
    return records


@cython.boundscheck(True)
def _unflatten(list records not None):
    """Invert `flatten`. Branches are all made before any is filled, so order doesn't matter."""
    cdef Py_ssize_t position
    cdef list values = [blank(record) if type(record) is tuple else record for record in records]
    for record, value in zip(records, values):
        if type(record) is not tuple:
            continue
        if type(value) is tuple:
            for position, index in enumerate(record[1:]):
                fill(item_at(<PyObject *>value, position), values[index])
        else:
            for each, index in zip(stored_fields(type(value), len(record) - 1), record[1:]):
                fill(field_of(value, <Field>each), values[index])
    return values[0]


@cython.boundscheck(True)
cdef object blank(tuple record):
    cdef Py_ssize_t count = len(record) - 1
    if record[0] is tuple:
        return PyTuple_New(count)
    cdef Layout cls = record[0]
    cdef Field each
    node = allocate(<TypeObject *>cls, 0)
    for each in added_fields(cls, count):
        fill(field_of(node, each), each.default_value())
    return node


cdef object stored_fields(Layout cls, Py_ssize_t count):
    added = added_fields(cls, count)
    fields = cls.fields.values()
    return [each for each in fields if each not in added] if added else fields


cdef list added_fields(Layout cls, Py_ssize_t count):
    """Those that a class has gained since it was pickled with `count` fields.

    They must have defaults, and be the last that it declares apart from derived ones.
    """
    cdef Py_ssize_t missing = len(cls.fields) - count
    if missing == 0:
        return []
    given = [each for each in cls.fields.values() if (<Field>each).derive is None]
    added = given[len(given) - missing:] if 0 < missing <= len(given) else []
    if not added or any([(<Field>each).is_required() for each in added]):
        raise TypeError(f"{cls.__name__} has {len(cls.fields)} fields, but its pickle has {count}")
    return added
