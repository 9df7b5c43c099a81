"""`from_onnx` and `from_torch`. Each imports its optional package only when it is called."""
