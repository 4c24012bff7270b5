"""The options of sessions and runs, for callers that do not have ONNX Runtime's own classes."""

import enum
from dataclasses import dataclass, field

PROVIDER = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    """The one provider that a session reports."""
    return [PROVIDER]


def get_device() -> str:
    """Where models run."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect, since sessions log nothing."""


class ExecutionMode(enum.IntEnum):
    """Has no effect: kernels run in order, each on all the threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class GraphOptimizationLevel(enum.IntEnum):
    """Has no effect: every pass runs."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


@dataclass
class SessionOptions:
    """ONNX Runtime's options for a session. Any attribute can be set.

    Only the thread count and fixed dimensions have an effect.

    Attributes:
        intra_op_num_threads: The most that a run uses, or 0 for the CPUs that the process may use.
        inter_op_num_threads: Has no effect.
        execution_mode: Has no effect.
        graph_optimization_level: Has no effect.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    _dims: dict[str, int] = field(default_factory=dict, init=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes an open dimension, if the model has one of this name."""
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keeps a setting, which has no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """A setting that was added."""
        return self._entries[key]


@dataclass
class RunOptions:
    """ONNX Runtime's options for a run. Any attribute can be set, but only one has an effect.

    Attributes:
        terminate: Setting it, from any thread, cancels the runs that were given these options.
    """

    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keeps a setting, which has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """A setting that was added."""
        return self._entries[key]


@dataclass(frozen=True)
class Termination:
    """Run options, ours or ONNX Runtime's, as the flag that cancels a run."""

    options: object

    def is_set(self) -> bool:
        return bool(getattr(self.options, "terminate", False))
