"""A small training run that one process and many ranks can both make."""

import copy

import torch
import torch.distributed as dist
from torch import nn


def network(device):
    torch.manual_seed(0)
    layers = nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)
    return nn.Sequential(*layers).to(device)


def batch(step, device):
    return torch.randn(16, 8, generator=torch.Generator().manual_seed(step)).to(device)


def train(model, device, *, share=None, steps=5, optimizer=None):
    """Trains on share = (i, n): the i-th of n parts of each batch, by default this rank's."""
    part, parts = share or (dist.get_rank(), dist.get_world_size())
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for step in range(steps):
        model(batch(step, device).chunk(parts)[part]).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def train_alone(model, device, **sgd_options):
    """A copy of model, trained on whole batches with no communication."""
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), **sgd_options) if sgd_options else None
    train(model, device, share=(0, 1), optimizer=optimizer)
    return model


def weights(model):
    state = model.state_dict()
    return {name: t.full_tensor() if hasattr(t, "full_tensor") else t for name, t in state.items()}


def assert_same_weights(model, expected, tolerance=1e-5):
    torch.testing.assert_close(weights(model), weights(expected), rtol=0, atol=tolerance)
