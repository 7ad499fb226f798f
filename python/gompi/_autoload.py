"""The torch.backends entry point. Every `import torch` runs it, so it imports very little."""

from typing import Any

from gompi import _stand_ins


def register() -> None:
    """Makes "gompi" a backend name of torch.distributed. Calling it again is harmless."""
    import torch.distributed as dist

    if not dist.is_available():
        return
    dist.Backend.register_backend("gompi", _create, extended_api=True, devices=["cpu", "cuda"])
    if "gloo" in _stand_ins.requested():
        from gompi._stand_ins import gloo

        gloo.install()


def _create(request: Any, _options: object) -> Any:
    from gompi._torch.group import create

    return create(request)
