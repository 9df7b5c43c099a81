"""Published networks in plain PyTorch, each with a `sample` of its inputs."""
