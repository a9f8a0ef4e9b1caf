"""Finds the memory of an array, by Python's buffer protocol or by DLPack, without copying it."""

import ctypes
import math
import sys
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_ssize_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, cast

from muster import _library as c

if TYPE_CHECKING:
    from torch import Tensor


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


Array: TypeAlias = "SupportsDLPack | memoryview | bytes | bytearray | ctypes.Array[ctypes._CData]"


class _Exporter(SupportsDLPack, Protocol):
    def __dlpack__(self, *, stream: int | None, max_version: tuple[int, int] = ...) -> object: ...


class Memory(NamedTuple):
    address: int
    items: int
    item_bytes: int
    kind: str  # such as "float32"
    place: int  # c.HOST, or a GPU's number plus 1
    writable: bool
    owner: object  # keeps the memory where it is


TYPES = {
    "int8": c.INT8, "uint8": c.UINT8, "int32": c.INT32, "uint32": c.UINT32, "int64": c.INT64, "uint64": c.UINT64, "float16": c.FLOAT16,
    "bfloat16": c.BFLOAT16, "float32": c.FLOAT32, "float64": c.FLOAT64, "float8_e4m3": c.FLOAT8_E4M3, "float8_e5m2": c.FLOAT8_E5M2,
}  # fmt: skip

_NOT_CONTIGUOUS = "the array is not contiguous in C order; pass a copy that is"


def find(array: Array, stream: int) -> Memory:
    """For an array on a GPU, it also has the array's library make stream wait for the work on the array."""
    try:
        view = memoryview(cast(bytes, array))
    except (TypeError, BufferError):
        if not hasattr(array, "__dlpack__"):
            raise TypeError(f"a {type(array).__name__} is no array: it has neither the buffer protocol nor DLPack") from None
        if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
            _check_tensor(array)
        return _from_dlpack(cast(_Exporter, array), stream)
    return _from_buffer(view)


def is_wrapper(tensor: "Tensor") -> bool:
    """A wrapper, such as a DTensor, has no memory of its own. Its data_ptr is only its offset."""
    if type(tensor) is sys.modules["torch"].Tensor:
        return False
    return tensor.numel() > 0 and tensor.data_ptr() == tensor.storage_offset() * tensor.element_size()


def _check_tensor(tensor: "Tensor") -> None:
    """PyTorch exports these through DLPack, although their memory does not hold their elements."""
    if tensor.is_neg():
        raise ValueError("the tensor is a negated view of its memory; pass tensor.resolve_neg()")
    if is_wrapper(tensor):
        raise TypeError(f"a {type(tensor).__name__} does not hold its own elements; pass the plain tensor within it")


class _Buffer(ctypes.Structure):
    """Py_buffer."""

    _fields_ = [("address", c_void_p), ("object", c_void_p), ("sizes", c_ssize_t * 2), ("flags", c_int * 2), ("pointers", c_void_p * 5)]


_get_buffer = ctypes.PYFUNCTYPE(c_int, py_object, POINTER(_Buffer), c_int)(("PyObject_GetBuffer", ctypes.pythonapi))
_release_buffer = ctypes.PYFUNCTYPE(None, POINTER(_Buffer))(("PyBuffer_Release", ctypes.pythonapi))
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))

# By the letters of module struct, for little-endian processors.
_FAMILIES = {
    **dict.fromkeys("bhilqn", "int"), **dict.fromkeys("BHILQNc", "uint"), **dict.fromkeys("efdg", "float"),
    **dict.fromkeys(["Zf", "Zd", "Zg"], "complex"), "?": "bool",
}  # fmt: skip


def _from_buffer(view: memoryview) -> Memory:
    family = _FAMILIES.get(view.format.lstrip("@=<"))
    if family is None:
        raise TypeError(f"the array's elements have the format {view.format!r}, and are no numbers in this processor's byte order")
    if not view.c_contiguous:
        raise ValueError(_NOT_CONTIGUOUS)
    buffer = _Buffer()
    _get_buffer(view, buffer, 0)
    address = buffer.address or 0
    _release_buffer(buffer)  # The view still holds the memory.
    return Memory(address, view.nbytes // view.itemsize, view.itemsize, f"{family}{8 * view.itemsize}", c.HOST, not view.readonly, view)


class _Tensor(ctypes.Structure):
    """DLTensor, with which an unversioned DLManagedTensor starts."""

    _fields_ = [
        ("data", c_void_p), ("device_type", c_int32), ("device", c_int32), ("axes", c_int32), ("code", c_uint8), ("bits", c_uint8),
        ("lanes", c_uint16), ("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("offset", c_uint64),
    ]  # fmt: skip


class _VersionedTensor(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = [("major", c_uint32), ("minor", c_uint32), ("manager", c_void_p), ("deleter", c_void_p), ("flags", c_uint64), ("tensor", _Tensor)]


_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_READ_ONLY, _COPIED = 1, 2
_DEFAULT_STREAM = 1  # DLPack's name for CUDA's stream 0
_DLPACK_KINDS = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool{}", 10: "float8_e4m3", 12: "float8_e5m2"}


def _from_dlpack(array: _Exporter, stream: int) -> Memory:
    device_type, _ = array.__dlpack_device__()
    if device_type not in (_CPU, _CUDA, _PINNED, _MANAGED):
        raise TypeError(f"the array is on a device of DLPack's type {int(device_type)}, and neither on the host nor on a CUDA GPU")
    on_gpu = device_type in (_CUDA, _MANAGED)
    consumer = (stream or _DEFAULT_STREAM) if on_gpu else None
    try:
        capsule = array.__dlpack__(stream=consumer, max_version=(1, 0))
    except TypeError:  # from before DLPack 1.0
        capsule = array.__dlpack__(stream=consumer)

    # The capsule is not marked as consumed, so it frees the tensor when it is dropped.
    name, flags = _capsule_name(capsule), 0
    if name == b"dltensor_versioned":
        managed = _VersionedTensor.from_address(_capsule_pointer(capsule, name))
        tensor, flags = managed.tensor, managed.flags
    else:
        tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    if tensor.code not in _DLPACK_KINDS or tensor.lanes != 1 or tensor.bits % 8:
        raise TypeError(f"the array's elements have DLPack's type code {tensor.code} and {tensor.bits} bits, which Muster does not know")

    shape = tensor.shape[: tensor.axes]
    items = math.prod(shape)
    if tensor.strides and items and any(size > 1 and tensor.strides[axis] != math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape)):
        raise ValueError(_NOT_CONTIGUOUS)
    kind, place = _DLPACK_KINDS[tensor.code].format(tensor.bits), tensor.device + 1 if on_gpu else c.HOST
    return Memory((tensor.data or 0) + tensor.offset, items, tensor.bits // 8, kind, place, not flags & (_READ_ONLY | _COPIED), capsule)
