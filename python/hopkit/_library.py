"""What the C module needs from an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Array: TypeAlias = Any
ArrayT = TypeVar("ArrayT")
Allocator: TypeAlias = Callable[[tuple[int, ...]], Array]

CPU = -1
"""The CPU, where a hook takes the number of a CUDA device."""


class Library(ABC):
    """One array library. The attributes are read once, when its first array is met."""

    name: str

    is_guest = False
    """Its arrays may join another library's call, whose results they leave to that library."""
    lends_results = True
    """Results come from `allocator`. Otherwise the plugin makes them, and they go to `adopt`."""
    lends_scratch = False
    """Scratch comes from the library too, whose CUDA allocator must then be stream-ordered."""
    has_streams = False
    """CUDA calls join `stream`. Otherwise exported arrays must be ready, and each call waits."""

    exchange_api: object = None
    """DLPack's table of C functions, which replaces `export` and `stream`."""
    plain_type: type | None = None
    """torch.Tensor: as an input it skips `resolve`, unless the C module sees a need for it."""
    before_call: Callable[[], None] | None = None
    """Raises if the library is in a state in which no call can be right."""
    num_threads: Callable[[], int] | None = None
    """How many CPU threads the library would use, if it has a view on that."""
    parallel_for = 0
    """The address of torch_parallel_for, to run on torch's threads."""
    openmp_parallel = 0
    """Failing that, of the GOMP_parallel that runs them. They spin after each of torch's ops, and
    would take the cores from a pool of our own."""

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def resolve(self, array: Array, written: bool) -> Array:
        """An array whose DLPack export holds the values of `array`, and shares them if `written`.

        The message of a TypeError or ValueError gets the op's and the argument's names put first.
        """

    @abstractmethod
    def export(self, array: Array) -> object:
        """A DLPack capsule, versioned or not."""

    @abstractmethod
    def compact(self, array: Array) -> Array:
        """A row-major copy, in the same kind of memory."""

    @abstractmethod
    def from_dlpack(self, producer: "Producer") -> Array:
        """An array that shares the producer's memory and keeps its dtype."""

    def adopt(self, capsule: object, device: tuple[int, int]) -> Array:
        """An array that owns a finished result which the plugin allocated."""
        return self.from_dlpack(Producer(capsule, device))

    def is_pinned(self, array: Array) -> bool:
        """Whether a GPU can read an array that DLPack places on the CPU."""
        return False

    def allocator(self, dtype: str, device: int) -> Allocator:
        """With `lends_results`: a function from a shape to a new compact array."""
        raise TypeError(f"{self.name} lends no memory")

    def stream(self, device: int) -> int:
        """With `has_streams`: this thread's current cudaStream_t."""
        raise TypeError(f"{self.name} has no streams")

    def synchronize(self, device: int) -> None:
        """With `has_streams`: waits for the whole device, unless that would break a capture."""
        raise TypeError(f"{self.name} has no streams")


class Producer:
    """Offers the capsule of a finished tensor to a library's from_dlpack."""

    def __init__(self, capsule: object, device: tuple[int, int]) -> None:
        self._capsule = capsule
        self._device = device

    def __dlpack__(self, **_options: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device
