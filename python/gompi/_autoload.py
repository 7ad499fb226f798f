"""The torch.backends entry point. Every `import torch` runs it, so it imports very little."""

from typing import Any


def register() -> None:
    """Makes "gompi" a backend name of torch.distributed. Calling it again is harmless."""
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("gompi", _create, extended_api=True, devices=["cpu", "cuda"])


def _create(request: Any, _options: object) -> Any:
    from gompi._torch.group import create

    return create(request)
