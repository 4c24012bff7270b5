# Turns the annotated body of a class into slots and a table of their offsets.

cdef object MISSING = object()
cdef object CLASS_VAR = re.compile(r"""['"]?(\w+\.)*ClassVar\b""")
cdef object WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


@cython.final
@cython.internal
cdef class Field:
    """How one field behaves. Each class has its own copy, with `name` and `offset` set."""

    cdef str name
    cdef Py_ssize_t offset
    cdef object default, default_factory, derive, keep_if
    cdef bint compare, kw_only, binds

    cdef Field placed(self, cls, str name):
        descriptor = getattr(cls, name)
        if type(descriptor) is not MemberDescriptorType:
            raise TypeError(f"{cls.__name__}.{name} hides a field; annotate it to redeclare it")
        cdef Field copy = Field()
        copy.name = name
        copy.offset = (<PyMemberDescrObject *>descriptor).d_member.offset
        copy.default, copy.default_factory = self.default, self.default_factory
        copy.derive, copy.keep_if = self.derive, self.keep_if
        copy.compare, copy.kw_only, copy.binds = self.compare, self.kw_only, self.binds
        return copy

    cdef bint is_required(self) noexcept:
        return self.default is MISSING and self.default_factory is None

    cdef object default_value(self):
        return self.default if self.default_factory is None else self.default_factory()


def field(
    *,
    default=MISSING,
    default_factory=None,
    bint compare=True,
    bint kw_only=False,
    bint binds=False,
    bint init=True,
    derive=None,
    keep_if=None,
):
    """Declare a field that needs more than an annotation and a default.

    Args:
        default: The value when the constructor is given none.
        default_factory: Called for that value instead, each time.
        compare: If false, equality, hashing and traversal ignore the field, and rebuilds keep it.
        kw_only: The constructor takes the field by keyword only.
        binds: The field holds the variable, or nested tuples of variables, that the node defines.
        init: False for a derived field, and only then. Type checkers need to see it.
        derive: Computes the field from the node, whose given fields and earlier derived fields
            are set. Equality, hashing and traversal ignore the field, and rebuilds recompute it.
        keep_if: Given a node and its rebuilt copy, says whether the derived value still holds, so
            that it need not be recomputed.
    """
    if (default is not MISSING) + (default_factory is not None) + (derive is not None) > 1:
        raise TypeError("a field takes only one of default, default_factory and derive")
    if init == (derive is not None):
        raise TypeError("init=False and derive go together")
    if keep_if is not None and derive is None:
        raise TypeError("keep_if is for a derived field")
    if binds and not (compare and init):
        raise TypeError("a field that binds variables can be neither ignored nor derived")
    cdef Field result = Field()
    result.default, result.default_factory, result.derive = default, default_factory, derive
    result.keep_if = keep_if
    result.compare, result.kw_only, result.binds = compare and init, kw_only, binds
    return result


cdef struct Slot:
    Py_ssize_t offset
    bint binds


@cython.internal
cdef class Layout(type):
    """What a node class knows about its instances, kept in the class object itself."""

    cdef dict fields  # By name, in order of declaration, inherited ones first.
    cdef tuple parameters  # The constructor's fields: positional, then keyword-only.
    cdef Py_ssize_t positional_count
    cdef tuple compared, ignored, derived  # A partition of the fields.
    cdef Slot *slots  # `compared` again, for the inner loops.
    cdef Py_ssize_t slot_count
    cdef object post_init
    cdef bint is_variable, is_scope
    cdef uint64_t digest
    cdef tuple hook_names  # The snake-case names along the MRO, for visitors.

    def __dealloc__(self):
        PyMem_Free(self.slots)


class NodeMeta(ABCMeta, Layout):
    """The class of node classes."""

    # Virtual subclasses would have no layout, and ABCMeta's search for them is slow.
    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__

    def __new__(mcls, name, bases, namespace, /, *, variable=False, scope=False, **options):
        for method in ("__init__", "__new__"):
            if method in namespace:
                raise TypeError(f"{name} can't define {method}; use __post_init__ or a function")
        parents = [base for base in bases if isinstance(base, Layout)]
        inherited = {}
        for parent in reversed(parents):
            inherited.update((<Layout>parent).fields)
        namespace = dict(namespace)
        declared = take_fields(name, namespace)
        namespace["__slots__"] = tuple([key for key in declared if key not in inherited])

        cdef Layout cls = ABCMeta.__new__(mcls, name, bases, namespace, **options)
        if (<TypeObject *>cls).tp_dictoffset:
            raise TypeError(f"every base of {name} must be a node class or have empty __slots__")
        cls.is_variable = variable or any([(<Layout>base).is_variable for base in parents])
        cls.is_scope = scope or any([(<Layout>base).is_scope for base in parents])
        if cls.is_variable and cls.is_scope:
            raise TypeError(f"{name} can't be both a variable and a scope")
        cls.post_init = getattr(cls, "__post_init__", None)
        cls.digest = hash_class(cls)
        place_fields(cls, inherited | declared)
        name_hooks(cls)
        (<TypeObject *>cls).tp_vectorcall = <void *>construct
        return cls


cdef TypeObject *NODE_META = <TypeObject *>NodeMeta
# With no subclasses, `is_node` is one comparison.
NODE_META.tp_flags &= ~Py_TPFLAGS_BASETYPE
# Calling a node class goes straight to `construct`. Python 3.11 doesn't inherit this flag.
NODE_META.tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL


cdef inline bint is_node(PyObject *value) noexcept:
    return type_of(type_of(value)) == NODE_META


cdef inline bint is_variable(PyObject *value) noexcept:
    return is_node(value) and (<Layout>type_of(value)).is_variable


cdef inline bint is_scope(PyObject *value) noexcept:
    return is_node(value) and (<Layout>type_of(value)).is_scope


cdef dict take_fields(str class_name, dict namespace):
    """Remove the fields from a class body, where their defaults would hide the slots."""
    declared = {}
    for name, annotation in namespace.get("__annotations__", {}).items():
        if not CLASS_VAR.match(str(annotation)):
            value = namespace.pop(name, MISSING)
            declared[name] = value if isinstance(value, Field) else field(default=value)
    for name, value in namespace.items():
        if isinstance(value, Field):
            raise TypeError(f"the field {class_name}.{name} needs an annotation")
    return declared


cdef int place_fields(Layout cls, dict fields) except -1:
    cdef Field each
    cls.fields = {name: (<Field>spec).placed(cls, name) for name, spec in fields.items()}
    given = [each for each in cls.fields.values() if each.derive is None]
    positional = [each for each in given if not each.kw_only]
    cdef bint after_default = False
    for each in positional:
        if after_default and each.is_required():
            raise TypeError(f"{cls.__name__}.{each.name} follows a default, so it needs one too")
        after_default = not each.is_required()

    cls.parameters = tuple(positional + [each for each in given if each.kw_only])
    cls.positional_count = len(positional)
    cls.compared = tuple([each for each in given if each.compare])
    cls.ignored = tuple([each for each in given if not each.compare])
    cls.derived = tuple([each for each in cls.fields.values() if each.derive is not None])
    if "__match_args__" not in cls.__dict__:
        setattr(cls, "__match_args__", tuple([each.name for each in positional]))

    cls.slots = <Slot *>PyMem_Calloc(len(cls.compared), sizeof(Slot))
    if cls.slots == NULL:
        raise MemoryError
    for each in cls.compared:
        cls.slots[cls.slot_count] = Slot(each.offset, each.binds)
        cls.slot_count += 1
    return 0
