"""SessionOptions and RunOptions. What only tunes ONNX Runtime is kept, and has no effect."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from . import _errors

# Entries that write files or change what is loaded, each with the value that turns it off.
_REFUSED_ENTRIES = {
    "ep.context_enable": "0",
    "session.collect_node_memory_stats_to_file": "",
    "session.debug_layout_transformation": "0",
    "session.load_model_format": "ONNX",
    "session.model_external_initializers_file_folder_path": "",
    "session.optimized_model_external_initializers_file_name": "",
    "session.save_model_format": "ONNX",
}


class GraphOptimizationLevel(IntEnum):
    """dmlx always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """dmlx plans its own schedule."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """dmlx plans its own schedule."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise _errors.Fail(f"the options have no entry {key!r}")
    return entries[key]


@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    """How a session is made. `intra_op_num_threads` limits the CPU engine, unless it is 0."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Refuses an entry that would write a file or load another format."""
        if _REFUSED_ENTRIES.get(key, value) != value:
            raise _errors.NotImplemented(f"dmlx does not honour the entry {key}={value!r}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The value that was added."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The session reports `size` for the axes of this name, and takes no other."""
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: the axes stay free."""

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Refused."""
        raise _errors.NotImplemented(f"dmlx cannot load the operators in {path!r}")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        """Refused."""
        raise _errors.NotImplemented(f"dmlx takes weights only from the model: put {name!r} there")

    def add_external_initializers(self, names: list[str], values: list[object]) -> NoReturn:
        """Refused."""
        raise _errors.NotImplemented("dmlx reads external data itself: pass the model's path")


@dataclass(slots=True, eq=False, kw_only=True)
class RunOptions:
    """How one run is made. While `terminate` is set, no run starts."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Such entries only tune ONNX Runtime."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The value that was added."""
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        """Refused."""
        raise _errors.NotImplemented("dmlx has no LoRA adapters: merge them into the weights")
