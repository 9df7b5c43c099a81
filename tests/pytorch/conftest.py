import pytest


@pytest.fixture
def compile_with_dmlx(monkeypatch):
    """`torch.compile` from a clean state. Its `models` are those that the backend has made."""
    import torch

    from dmlx._torch import backend

    def compile_with_dmlx(function, device="cpu", **settings):
        return torch.compile(function, backend="dmlx", options={"device": device}, **settings)

    class Recorded(backend.GraphModel):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            compile_with_dmlx.models.append(self)

    compile_with_dmlx.models = []
    monkeypatch.setattr(backend, "GraphModel", Recorded)
    torch.compiler.reset()
    torch.manual_seed(0)
    return compile_with_dmlx
