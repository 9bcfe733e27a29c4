"""What the classes of this package are made of. Each wraps a handle, whose methods have their C++ names."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, overload

from trivet._native import tensorrt as native
from trivet.tensorrt._versions import note_legacy_call

T = TypeVar("T")
_Owned = TypeVar("_Owned", bound="Owned")


class Scoped:
    """Works in a `with` statement. Leaving the block frees nothing, since programs go on using what they made in it."""

    def __enter__(self: T) -> T:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __del__(self) -> None:
        """Programs for version 7 call this by name."""


class Wrapper:
    _handle: Any = None  # On the class too, or tools that list a typed layer's settings would show it.

    @classmethod
    def _handle_of(cls, argument: object) -> Any:
        if not isinstance(argument, cls):
            raise TypeError(f"expected an instance of {cls.__name__}, not {type(argument).__name__}")
        return argument._handle


class Sealed:
    """Refuses unknown attributes, so that a setting that Trivet lacks does not seem to have worked."""

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            # A program's own subclass may keep what it likes.
            kind = type(self)
            if not (name.startswith("_") or hasattr(kind, name)) and kind.__module__.startswith("trivet."):
                raise AttributeError(f"{kind.__name__} has no attribute {name!r}")
            super().__setattr__(name, value)


class Implemented:
    """An interface that programs subclass. It needs no __init__, since they often forget to call it."""

    # The class in `_native.tensorrt` that passes the library's calls on to such an object.
    _ADAPTER: ClassVar[str]

    def __init__(self) -> None:
        pass

    def _undefined(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} must define {method}")

    @classmethod
    def _adapt(cls, instance: object) -> Any:
        """The handle of an argument that must be of this class or None."""
        if instance is None:
            return None
        if not isinstance(instance, cls):
            raise TypeError(f"expected an instance of {cls.__name__}, not {type(instance).__name__}")
        # Subclasses have attributes of their own, and a copy must not share its original's adapter.
        owner, adapter = vars(instance).get("_trivet_adapter", (None, None))
        if owner != id(instance):
            adapter = getattr(native, cls._ADAPTER)(instance)
            vars(instance)["_trivet_adapter"] = id(instance), adapter
        return adapter


class Owned(Wrapper, Scoped):
    """Owns its C++ object, and keeps alive what that borrows."""

    def _own(self, handle: Any, *parents: object) -> None:
        self._handle = handle
        self._kept: dict[Hashable, Any] = {"parents": parents}
        if parents and isinstance(parents[0], Owned):
            # An object starts with its maker's error recorder and allocator, which the maker may then replace.
            self._kept |= {role: parents[0]._kept.get(role) for role in ("setErrorRecorder", "setGpuAllocator")}
        # The collector frees a cycle in any order. It cannot see this reference, so these outlive the C++ object.
        self._kept_handles = {role: _native_side(thing) for role, thing in self._kept.items()}
        self._kept_handles["parents"] = [_native_side(parent) for parent in parents]
        native.keep_alive(handle, self._kept_handles)

    def _create(self, handle: Any, logger: Any, *parents: object) -> None:
        """For constructors, which cannot give None."""
        if handle is None:
            raise RuntimeError(f"the {type(self).__name__} could not be made: {logger._trivet_last_error}")
        self._own(handle, logger, *parents)

    @classmethod
    def _adopt(cls: type[_Owned], handle: Any, *parents: object) -> _Owned:
        """Wraps a call's result. A failure gives None, which the annotations leave out so that callers stay short."""
        if handle is None:
            return None  # type: ignore[return-value]
        self = cls.__new__(cls)
        self._own(handle, *parents)
        return self

    def _keep(self, role: Hashable, thing: object) -> None:
        """Keeps `thing` alive, in place of what had this role. Call it after the C++ object has let go of that."""
        self._kept[role] = thing
        self._kept_handles[role] = _native_side(thing)

    def _keep_if(self, succeeded: bool, role: Hashable, thing: object) -> bool:
        if succeeded:
            self._keep(role, thing)
        return succeeded

    def _parent(self, kind: type[T]) -> T:
        return next(parent for parent in self._kept["parents"] if isinstance(parent, kind))


def _native_side(thing: object) -> Any:
    if isinstance(thing, Implemented):
        return vars(thing).get("_trivet_adapter")
    return thing._handle if isinstance(thing, Wrapper) else None


class ReadOnly(Generic[T]):
    """A property over a getter: `num_layers = ReadOnly("getNbLayers", int)`."""

    def __init__(self, getter: str, convert: Callable[[Any], T]) -> None:
        self._getter = getter
        self._convert = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type) -> "ReadOnly[T]": ...
    @overload
    def __get__(self, instance: Wrapper, owner: type) -> T: ...
    def __get__(self, instance: Wrapper | None, owner: type) -> "T | ReadOnly[T]":
        return self if instance is None else self._convert(getattr(instance._handle, self._getter)())

    def __set__(self, instance: Wrapper, value: Any) -> None:
        raise AttributeError(f"{type(instance).__name__}.{self._name} cannot be set")


class Property(ReadOnly[T]):
    """A property over getX and setX: `shape = Property("Dimensions", Dims)`. `convert` also checks what is set."""

    def __init__(self, name: str, convert: Callable[[Any], T]) -> None:
        super().__init__("get" + name, convert)
        self._setter = "set" + name

    def __set__(self, instance: Wrapper, value: Any) -> None:
        getattr(instance._handle, self._setter)(self._convert(value))


class LegacyProperty(Property[T]):
    """One that version 10 lacks. Only setting it counts as an old call, since `hasattr` reads it."""

    def __set__(self, instance: Wrapper, value: Any) -> None:
        note_legacy_call()
        super().__set__(instance, value)


class Lent(Generic[T]):
    """A property for an object that the program implements: `profiler = Lent("setProfiler", IProfiler)`."""

    def __init__(self, setter: str, interface: type[T]) -> None:
        self._setter = setter
        self._interface: Any = interface

    @overload
    def __get__(self, instance: None, owner: type) -> "Lent[T]": ...
    @overload
    def __get__(self, instance: Owned, owner: type) -> T | None: ...
    def __get__(self, instance: Owned | None, owner: type) -> "T | Lent[T] | None":
        return self if instance is None else instance._kept.get(self._setter)

    def __set__(self, instance: Owned, value: T | None) -> None:
        getattr(instance._handle, self._setter)(self._interface._adapt(value))
        instance._keep(self._setter, value)
