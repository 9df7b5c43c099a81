"""What a new process pays for its first answer: time, peak memory, and threads left spinning."""

import importlib
import os
import sys
import time
from dataclasses import dataclass

from . import engines
from .cache import Exported
from .case import DMLX, Settings
from .measure import busy_cores, relative_error

SETTLING_SECONDS = 0.1
IDLE_SECONDS = 0.25


@dataclass
class Startup:
    name: str
    engine: str
    seconds: float | None = None
    error: float | None = None
    peak_bytes: int | None = None
    idle_cores: float | None = None
    new_shape_seconds: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Probe:
    """Called in a process of its own. Probes of one name share caches, which start empty."""

    name: str
    model: Exported
    engine: str = DMLX
    precision: str = "float32"
    note: str = ""

    @property
    def label(self) -> str:
        return f"{self.engine}, {self.note}" if self.note else self.engine

    def __call__(self, settings: Settings, cache_folder: str) -> Startup:
        # dmlx's shader cache and the drivers' own.
        for variable in ("DMLX_CACHE_DIR", "XDG_CACHE_HOME", "__GL_SHADER_DISK_CACHE_PATH"):
            os.environ[variable] = cache_folder
        importlib.import_module("dmlx.onnx" if self.engine == DMLX else self.engine)
        inputs = self.model.inputs(1)

        start = time.perf_counter()
        if self.engine == DMLX:
            model = engines.dmlx_model(settings, self.model.onnx, self.precision)
            answer = model(**inputs)
        else:
            runner = getattr(engines, self.engine)(settings, self.model.onnx, inputs)
            answer = runner.call()
        startup = Startup(self.name, self.label, time.perf_counter() - start)

        startup.peak_bytes = _peak_resident_bytes()
        time.sleep(SETTLING_SECONDS)
        startup.idle_cores = busy_cores(IDLE_SECONDS)
        startup.error = relative_error(answer, self.model.output(1))
        if self.engine == DMLX:
            inputs = self.model.inputs(2)
            start = time.perf_counter()
            model(**inputs)
            startup.new_shape_seconds = time.perf_counter() - start
        return startup


def _peak_resident_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def probes(suite: str, settings: Settings) -> list[Probe]:
    if suite == "cpu":
        model = Exported("resnet50", settings.exporter)
        wanted = filter(settings.wants, (DMLX, "onnxruntime", "openvino"))
        return [Probe("startup-resnet50", model, engine) for engine in wanted]
    return [
        Probe(f"startup-{name}", Exported(name, settings.exporter), DMLX, "float16", note)
        for name in ("resnet50", "bert")
        for note in ("empty caches", "warm caches")
    ]
