"""With this folder on the path, `onnxruntime` and its submodules are dmlx.onnxruntime's.

The folder also has the metadata by which libraries ask whether ONNX Runtime is installed. It is an
egg-info file, since a wheel cannot carry a second dist-info folder.
"""

import sys

import dmlx.onnxruntime

sys.modules.update(
    (name.removeprefix("dmlx."), module)
    for name, module in list(sys.modules.items())
    if name.startswith(dmlx.onnxruntime.__name__)
)
