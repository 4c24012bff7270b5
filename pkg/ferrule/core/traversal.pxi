# Read-only traversals.

def walk(root, callback, within=Node):
    """Call `callback` once on each distinct node under `root`, children first, in field order.

    `root` is a node or a tuple. Only instances of `within` are reported and entered.
    """
    report_nodes(root, callback, as_classes(within), None)


def post_order(root, within=Node, *, skip=None):
    """List the nodes that `walk` reports, in its order.

    A node that is in the container `skip` is neither listed nor entered.
    """
    cdef object nodes = []
    report_nodes(root, nodes.append, as_classes(within), skip)
    return nodes


cdef int report_nodes(object root, object callback, tuple classes, object skip) except -1:
    cdef Cursor cursor = Cursor.__new__(Cursor)
    cdef Frame *frame
    cdef PyObject *child
    if is_entered(<PyObject *>root, classes) and not is_skipped(<PyObject *>root, skip):
        cursor.descend(<PyObject *>root)
    while cursor.frames.size:
        frame = cursor.top()
        if frame.index < frame.count:
            child = advance(frame)
            if is_entered(child, classes) and not is_skipped(child, skip):
                if cursor.is_first_visit(child, 0):
                    cursor.descend(child)
        else:
            cursor.frames.size -= 1
            if frame.slots != NULL:
                callback(<object>frame.branch)
    return 0


cdef inline bint is_skipped(PyObject *branch, object skip) except -1:
    return skip is not None and is_node(branch) and <object>branch in skip


def children(node, within=Node):
    """List the instances of `within` directly under `node`, through tuples, with repeats."""
    require_node(node)
    cdef tuple classes = as_classes(within)
    cdef Cursor cursor = Cursor.__new__(Cursor)
    cdef Frame *frame
    cdef PyObject *child
    cdef list found = []
    cursor.descend(<PyObject *>node)
    while cursor.frames.size:
        frame = cursor.top()
        if frame.index == frame.count:
            cursor.frames.size -= 1
            continue
        child = advance(frame)
        if is_tuple(child):
            cursor.descend(child)
        elif is_entered(child, classes):
            found.append(<object>child)
    return found
