# The base of all nodes, and the ways in which one is built.

cdef enum:
    REPR_DEPTH = 3
    REPR_ITEMS = 8


@cython.internal
cdef class Immutable:
    """Closes the ways to make or change a node that go around its class."""

    def __cinit__(self):
        raise TypeError("a node is made by calling its class")

    def __setattr__(self, name, value):
        raise AttributeError(f"{type(self).__name__} is immutable; use replace({name}=...)")

    def __delattr__(self, name):
        raise AttributeError(f"{type(self).__name__} is immutable")


cdef object construct(Layout cls, PyObject **args, size_t flagged_count, PyObject *keywords):
    cdef Py_ssize_t index, count = PyVectorcall_NARGS(flagged_count)
    cdef Field each
    cdef PyObject **slot
    if (<TypeObject *>cls).tp_flags & Py_TPFLAGS_IS_ABSTRACT:
        missing = ", ".join(sorted(cls.__abstractmethods__))
        raise TypeError(f"{cls.__name__} is abstract: it lacks {missing}")
    if count > cls.positional_count:
        raise TypeError(
            f"{cls.__name__}() takes {cls.positional_count} fields by position, got {count}"
        )
    node = allocate(<TypeObject *>cls, 0)
    for index in range(count):
        fill(field_of(node, <Field>cls.parameters[index]), <object>args[index])
    for index in range(0 if keywords == NULL else size_of(keywords)):
        each = parameter_named(cls, <object>item_at(keywords, index)[0])
        slot = field_of(node, each)
        if slot[0] != NULL:
            raise TypeError(f"{cls.__name__}() got the field {each.name!r} twice")
        fill(slot, <object>args[count + index])
    for index in range(count, len(cls.parameters)):
        each = <Field>cls.parameters[index]
        slot = field_of(node, each)
        if slot[0] == NULL:
            if each.is_required():
                raise TypeError(f"{cls.__name__}() is missing the field {each.name!r}")
            fill(slot, each.default_value())
    return finish(cls, node, None)


cdef inline PyObject **field_of(object node, Field which) noexcept:
    return slot_at(<PyObject *>node, which.offset)


cdef Field parameter_named(Layout cls, object name):
    cdef Field found = <Field>cls.fields.get(name)
    if found is None:
        raise TypeError(f"{cls.__name__} has no field {name!r}")
    if found.derive is not None:
        raise TypeError(f"{cls.__name__}.{name} is derived, so it can't be given")
    return found


cdef inline object finish(Layout cls, object node, object source):
    """Derive and check a node whose given fields are set. `source` is what it was rebuilt from."""
    cdef Field each
    for each in cls.derived:
        if source is not None and each.keep_if is not None and each.keep_if(source, node):
            fill(field_of(node, each), <object>field_of(source, each)[0])
        else:
            fill(field_of(node, each), each.derive(node))
    if cls.post_init is not None:
        cls.post_init(node)
    if holds_no_cycle(cls, node):
        untrack(<PyObject *>node)
    return node


# Searching for cycles takes as long as building the nodes, and an immutable node can be in one only
# through something mutable. So those that reach nothing of the kind are hidden from the collector.

cdef inline bint holds_no_cycle(Layout cls, object node) except -1:
    for each in cls.parameters:
        if not is_acyclic(field_of(node, <Field>each)[0], True):
            return False
    for each in cls.derived:
        if not is_acyclic(field_of(node, <Field>each)[0], True):
            return False
    return True


cdef bint is_acyclic(PyObject *value, bint opens_tuple) except -1:
    cdef Py_ssize_t index
    if not is_branch(value):
        return (
            not is_container(value)
            or isinstance(<object>value, Atom)
            or hasattr(<object>value, "_holds_no_nodes")
            or is_subclass(type_of(value), <TypeObject *>Enum)
        )
    if not is_tracked(value):
        return True
    if not (opens_tuple and is_tuple(value)):
        return False
    for index in range(size_of(value)):
        if not is_acyclic(item_at(value, index)[0], False):
            return False
    untrack(value)
    return True


cdef object copy_remaining(Layout cls, object source, object node, tuple fields):
    """Complete `node` with those of `source`'s fields that it doesn't have yet."""
    for each in fields:
        if field_of(node, <Field>each)[0] == NULL:
            fill(field_of(node, <Field>each), <object>field_of(source, <Field>each)[0])
    return finish(cls, node, source)


class Node(Immutable, metaclass=NodeMeta):
    """An immutable record whose fields are the annotations of its class.

    Construction, `match`, traversal, rewriting, structural equality, hashing and pickling all
    follow from that declaration. `==` and `hash` go by identity. An optional `__post_init__`
    checks each new node, after its derived fields are set.

    Two class keywords, both inherited, describe variables. `variable=True` makes the instances
    variables. `scope=True`, meant for functions, makes the variables bound under a node private
    to it, so that it doesn't matter whether two functions use the same objects for them.

    Atoms, and objects with an attribute `_holds_no_nodes`, are taken never to refer back to a node
    that holds them. The garbage collector would not find such a cycle.
    """

    def replace(self, /, **changes):
        """Return a new node with some fields changed, derived and checked afresh."""
        cdef Layout cls = <Layout?>type(self)
        node = allocate(<TypeObject *>cls, 0)
        for name, value in changes.items():
            fill(field_of(node, parameter_named(cls, name)), value)
        return copy_remaining(cls, self, node, cls.parameters)

    def __repr__(self):
        return describe_node(self, REPR_DEPTH)

    def __reduce__(self):
        return _unflatten, (flatten(self),)

    # A copy of a variable would be another variable.
    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self


cdef str describe_node(object node, int depth):
    cdef Field each
    if depth <= 0:
        return f"{type(node).__name__}(...)"
    parts = [
        f"{each.name}={describe(getattr(node, each.name), depth - 1)}"
        for each in (<Layout?>type(node)).parameters
    ]
    return f"{type(node).__name__}({', '.join(parts)})"


cdef str describe(object value, int depth):
    if type(value).__repr__ is Node.__repr__:
        return describe_node(value, depth)
    if type(value) is not tuple:
        return repr(value)
    if depth < 0:
        return "(...)"
    parts = [describe(item, depth - (type(item) is tuple)) for item in value[:REPR_ITEMS]]
    if len(value) > REPR_ITEMS:
        parts.append("...")
    return f"({', '.join(parts)}{',' if len(value) == 1 else ''})"
