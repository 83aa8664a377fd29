"""One interface to dataclasses, attrs, msgspec and pydantic classes, named tuples and typed dicts.

A stored value was valid when it was appended, so instances are made without their constructors: converters
and validators do not run again. attrs and pydantic are known by their classes' attributes, never imported.
"""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import force_setattr
from typing_extensions import is_typeddict

from wowquery.model.schema.scalar_types import encoding_reply
from wowquery.model.schema.type_hints import annotations_of, signature_of
from wowquery.model.value_errors import InvalidValue

FieldValues: TypeAlias = dict[str, Any]


class ClassField(NamedTuple):
    """One field as its class's library describes it. Parsing its annotation makes a `ClassMember` of it."""

    name: str
    default: Callable[[FieldValues], Any] | None = None
    derived: bool = False
    annotation: Any = None
    """Set only if the library knows better than the class's `__annotations__`."""
    metadata: tuple[Any, ...] = ()
    constant: Any = None
    """The default as it was written, which can be looked at without running a factory."""
    factory: Any = None


class ClassAdapter(ABC):
    """Lists the fields of one class and makes its instances. There is a subclass for each library."""

    native = False
    """Whether msgspec decodes the stored form straight into the class."""
    post_init: Callable[[Any], object] | None = None
    """The class's own code that completes a new instance, such as `__post_init__`."""
    tag: tuple[str, Any] | None = None
    """The field's name and the value of a tagged Struct's tag."""
    enums_as_values = False
    """Whether its fields hold an enum's values in place of its members."""
    default_none_fields: Sequence[str] = ()
    """The fields that default to `None`, if an instance knows whether they were given."""
    other_default_fields: Sequence[str] = ()
    """The fields with any other default, if an instance knows whether they were given."""

    def __init__(self, cls: Any) -> None:
        self.cls = self.instance_class = cls

    @abstractmethod
    def fields(self) -> list[ClassField]: ...

    def make(self, fields: FieldValues) -> Any:
        """An instance with these fields, on which none of the class's code has run."""
        instance = object.__new__(self.cls)
        self.assign(instance, fields)
        return instance

    def assign(self, instance: Any, fields: FieldValues) -> None:
        """Set fields on an instance, even a frozen one, without running the class's code."""
        if self._keeps_fields_in_a_dict:
            instance.__dict__.update(fields)
        else:
            for name, value in fields.items():
                object.__setattr__(instance, name, value)

    def make_validated(self, fields: FieldValues) -> Any:
        """An instance from a user's input, on which the class's own checks have run."""
        instance = self.make(fields)
        if self.post_init:
            self.post_init(instance)
        return instance

    def mark_unset(self, instance: Any, names: Sequence[str]) -> None:  # noqa: B027
        """Note that these fields were not given, if the library keeps track of that."""

    @property
    def check_instance(self) -> Callable[[Any], None] | None:
        """The function that refuses an instance which holds more than its fields, if one can."""
        return None

    def _check_attributes(self, instance: Any) -> None:
        """Refuse an attribute that is not a field, unless `post_init` would set it again."""
        if instance.__dict__.keys() <= self._known_attributes or encoding_reply.get():
            return
        extra = {
            name for name in instance.__dict__.keys() - self._known_attributes if not name.startswith("__")
        }
        if extra and self.post_init:
            fields = {field.name: getattr(instance, field.name) for field in self.fields()}
            with suppress(Exception):
                extra -= ClassAdapter.make_validated(self, fields).__dict__.keys()
        if extra:
            raise InvalidValue("is not a field, so it would be lost: declare it with a type", min(extra))

    @cached_property
    def _known_attributes(self) -> set[str]:
        cached = inspect.getmembers_static(self.cls, lambda member: hasattr(type(member), "__get__"))
        return {field.name for field in self.fields()} | {name for name, _ in cached}

    @cached_property
    def _keeps_fields_in_a_dict(self) -> bool:
        found = (inspect.getattr_static(self.cls, field.name, None) for field in self.fields())
        return not any(map(inspect.isdatadescriptor, found))


def _default_maker(value: Any, factory: Any, missing: object) -> Callable[[FieldValues], Any] | None:
    if factory is not missing:
        return lambda fields: factory()
    return None if value is missing else lambda fields: value


class _DataclassAdapter(ClassAdapter):
    """For a dataclass, of the standard library or of pydantic."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.post_init = getattr(cls, "__post_init__", None)
        self._pydantic = getattr(cls, "__pydantic_fields__", None)
        self.native = self._pydantic is None

    def fields(self) -> list[ClassField]:
        declared = dataclasses.fields(self.cls)
        for name in signature_of(self.cls.__init__).parameters.keys() & self.cls.__dataclass_fields__:
            if all(field.name != name for field in declared):
                raise InvalidValue("is an InitVar, which is not kept: make it a field", name)
        return [
            ClassField(
                field.name,
                _pydantic_default(self._pydantic[field.name])
                if self._pydantic
                else _default_maker(field.default, field.default_factory, dataclasses.MISSING),
                derived=not field.init and self.post_init is not None,
                metadata=(self._pydantic[field.name] if self._pydantic else field.default,),
                constant=field.default,
                factory=self._factory(field),
            )
            for field in declared
        ]

    def _factory(self, field: "dataclasses.Field[Any]") -> Any:
        factory = (self._pydantic[field.name] if self._pydantic else field).default_factory
        return None if factory is dataclasses.MISSING else factory

    @property
    def check_instance(self) -> Callable[[Any], None] | None:
        takes_new_attributes = self.cls.__dictoffset__ and not self.cls.__dataclass_params__.frozen
        return self._check_attributes if takes_new_attributes else None


class _AttrsAdapter(ClassAdapter):
    """For an attrs class."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.post_init = getattr(cls, "__attrs_post_init__", None)
        # A cached hash is kept in an attribute that only the constructor sets. That of a frozen class
        # names it in a string.
        code = getattr(cls.__init__, "__code__", _NO_CODE)
        self._caches_hash = "_attrs_cached_hash" in (*code.co_names, *code.co_consts)
        self.native = not self._caches_hash and not any(
            each.validator or getattr(each.default, "takes_self", False) for each in cls.__attrs_attrs__
        )

    def fields(self) -> list[ClassField]:
        return [self._field(each) for each in self.cls.__attrs_attrs__]

    def _field(self, attribute: Any) -> ClassField:
        name, default = attribute.name, attribute.default
        annotated = any(name in annotations_of(base) for base in self.cls.__mro__)
        field = ClassField(name, None, not attribute.init and self.post_init is not None, constant=default)
        field = field._replace(annotation=None if annotated else attribute.type or Any)
        if not type(default).__module__.startswith("attr."):
            return field._replace(default=lambda fields: _converted(attribute, default))
        field = field._replace(factory=getattr(default, "factory", None))
        if getattr(default, "takes_self", False):
            return field._replace(default=lambda fields: default.factory(self.make(fields)), derived=True)
        if hasattr(default, "factory"):
            return field._replace(default=lambda fields: _converted(attribute, default.factory()))
        return field

    def make(self, fields: FieldValues) -> Any:
        return super().make(fields | {"_attrs_cached_hash": None} if self._caches_hash else fields)

    def make_validated(self, fields: FieldValues) -> Any:
        return self.cls(**{a.alias: fields[a.name] for a in self.cls.__attrs_attrs__ if a.init})

    @property
    def check_instance(self) -> Callable[[Any], None] | None:
        return self._check_attributes if self.cls.__dictoffset__ and not self._caches_hash else None


_NO_CODE = SimpleNamespace(co_names=(), co_consts=())


def _converted(attribute: Any, value: Any) -> Any:
    return attribute.converter(value) if callable(attribute.converter) else value


class _StructAdapter(ClassAdapter):
    """For a msgspec Struct."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        config = cls.__struct_config__
        self.post_init = getattr(cls, "__post_init__", None)
        self.tag = None if config.tag is None else (config.tag_field, config.tag)
        self.native = cls.__struct_fields__ == cls.__struct_encode_fields__ and not (
            config.array_like or config.forbid_unknown_fields
        )

    def fields(self) -> list[ClassField]:
        names, defaults = self.cls.__struct_fields__, self.cls.__struct_defaults__
        padded = (msgspec.NODEFAULT,) * (len(names) - len(defaults)) + defaults
        return [
            ClassField(
                name,
                _default_maker(default, factory or msgspec.NODEFAULT, msgspec.NODEFAULT),
                constant=default,
                factory=factory,
            )
            for name, default, factory in zip(names, padded, map(_struct_factory, padded), strict=True)
        ]

    def make(self, fields: FieldValues) -> Any:
        if self.post_init is None:
            return self.cls(**fields)
        instance = self._without_post_init(**fields)
        force_setattr(instance, "__class__", self.cls)
        return instance

    def assign(self, instance: Any, fields: FieldValues) -> None:
        for name, value in fields.items():
            force_setattr(instance, name, value)

    @cached_property
    def _without_post_init(self) -> Any:
        # Every way to make a Struct runs its `__post_init__`.
        return type(self.cls)(self.cls.__name__, (self.cls,), {"__post_init__": lambda self: None})


def _struct_factory(default: Any) -> Any:
    return default.factory if isinstance(default, msgspec._core.Factory) else None


def _pydantic_default(info: Any) -> Callable[[FieldValues], Any] | None:
    if info.is_required():
        return None
    if "validated_data" not in signature_of(info.get_default).parameters:  # Before pydantic 2.10.
        return lambda fields: info.get_default(call_default_factory=True)
    return lambda fields: info.get_default(call_default_factory=True, validated_data=fields)


class _PydanticAdapter(ClassAdapter):
    """For a pydantic model."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        cls.model_rebuild(raise_errors=False)
        self.enums_as_values = bool(cls.model_config.get("use_enum_values"))
        self._has_extra = cls.model_config.get("extra") == "allow"
        self._root = cls.__pydantic_root_model__
        self._post_init_steps: list[Callable[[Any], object]] = [
            lambda instance: instance.model_post_init(None)
        ] * bool(cls.__pydantic_post_init__)
        if cls.__private_attributes__:
            # Such a validator is the usual place to set a private attribute.
            self._post_init_steps += [
                validator.func
                for validator in cls.__pydantic_decorators__.model_validators.values()
                if validator.info.mode == "after" and len(signature_of(validator.func).parameters) == 1
            ]
        self.post_init = self._run_post_init if self._post_init_steps else None
        self.default_none_fields = [name for name, info in cls.model_fields.items() if info.default is None]
        optional = [name for name, info in cls.model_fields.items() if not info.is_required()]
        self.other_default_fields = [name for name in optional if name not in self.default_none_fields]

    def fields(self) -> list[ClassField]:
        return [
            ClassField(
                name,
                _pydantic_default(info),
                derived=bool(getattr(info, "default_factory_takes_validated_data", False)),
                annotation=info.annotation,
                metadata=(info, *info.metadata),
                constant=info.default,
                factory=info.default_factory,
            )
            for name, info in self.cls.model_fields.items()
        ]

    def make(self, fields: FieldValues) -> Any:
        instance = _new(self.cls)
        _set(instance, "__dict__", fields)
        _set(instance, "__pydantic_fields_set__", set(fields))
        if not self._root:
            _set(instance, "__pydantic_extra__", {} if self._has_extra else None)
            _set(instance, "__pydantic_private__", None)
        return instance

    def make_validated(self, fields: FieldValues) -> Any:
        return self.cls.model_validate(fields["root"] if self._root else fields, by_alias=False, by_name=True)

    def mark_unset(self, instance: Any, names: Sequence[str]) -> None:
        instance.__pydantic_fields_set__.difference_update(names)

    @property
    def check_instance(self) -> Callable[[Any], None] | None:
        return self._check_undeclared if self._has_extra or self.cls.__private_attributes__ else None

    def _run_post_init(self, instance: Any) -> None:
        for step in self._post_init_steps:
            step(instance)

    def _check_undeclared(self, instance: Any) -> None:
        if instance.__pydantic_extra__:
            raise InvalidValue("has extra fields, which would be lost: declare them, or hold them in a dict")
        if self.cls.__private_attributes__:
            remade = ClassAdapter.make_validated(self, dict(instance.__dict__))
            if remade.__pydantic_private__ != instance.__pydantic_private__:
                raise InvalidValue("has private attributes that would be lost: declare them as fields")


_new, _set = object.__new__, object.__setattr__


class _NamedTupleAdapter(ClassAdapter):
    """For a named tuple, which is stored as an object."""

    def fields(self) -> list[ClassField]:
        missing, defaults = object(), self.cls._field_defaults
        return [
            ClassField(
                name,
                _default_maker(defaults.get(name, missing), missing, missing),
                constant=defaults.get(name),
            )
            for name in self.cls._fields
        ]

    def make(self, fields: FieldValues) -> Any:
        return self.cls._make(fields.values())


class _TypedDictAdapter(ClassAdapter):
    """For a `TypedDict`, whose instances are plain dicts."""

    native = True

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.instance_class = dict
        self._keys = annotations_of(cls).keys()

    def fields(self) -> list[ClassField]:
        return [ClassField(name) for name in self._keys]

    def make(self, fields: FieldValues) -> Any:
        return fields

    @property
    def check_instance(self) -> Callable[[Any], None]:
        return self._check_undeclared

    def _check_undeclared(self, instance: Any) -> None:
        if instance.keys() - self._keys:
            raise InvalidValue(f"has keys that {self.cls.__name__} does not declare, which would be lost")


def adapter_for(cls: type) -> ClassAdapter | None:
    """The adapter for a class, or `None` if it is not of a supported kind."""
    if issubclass(cls, msgspec.Struct):
        return _StructAdapter(cls)
    if dataclasses.is_dataclass(cls):
        return _DataclassAdapter(cls)
    if hasattr(cls, "__attrs_attrs__"):
        return _AttrsAdapter(cls)
    if hasattr(cls, "__pydantic_root_model__"):
        return _PydanticAdapter(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _NamedTupleAdapter(cls)
    return _TypedDictAdapter(cls) if is_typeddict(cls) else None
