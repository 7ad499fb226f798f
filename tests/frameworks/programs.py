"""Programs that know nothing of gompi. Each writes its result to the file that its second argument
names, with the module of its default group, so that a test can tell who carried the calls."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist


def report(values):
    if dist.get_rank() == 0:
        result = {"values": values, "group": type(dist.group.WORLD).__module__}
        Path(sys.argv[2]).write_text(json.dumps({**result, "ranks": dist.get_world_size()}))


def weights(model):
    return torch.cat([p.detach().flatten() for p in model.parameters()]).tolist()


def examples():
    x = torch.randn(32, 4, generator=torch.Generator().manual_seed(1))
    return [{"x": row, "labels": row.sum(0, keepdim=True)} for row in x]


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(4, 1)

    def forward(self, x, labels):
        return {"loss": (self.linear(x) - labels).square().mean()}


def trainer():
    from transformers import Trainer, TrainingArguments

    model, directory = Regression(), Path(sys.argv[2]).parent
    settings = TrainingArguments(
        directory, use_cpu=True, ddp_backend="gloo", max_steps=4, report_to=[], learning_rate=0.1
    )
    Trainer(model, settings, train_dataset=examples()).train()
    report(weights(model))


def accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), Regression()
    model, optimizer, batches = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), torch.utils.data.DataLoader(examples(), 4)
    )
    for batch in batches:
        accelerator.backward(loss := model(**batch)["loss"])
        optimizer.step()
        optimizer.zero_grad()
    report(weights(model) + accelerator.gather(loss.detach()[None]).tolist())


if sys.argv[1].startswith("lightning"):
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Lit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Regression()

        def training_step(self, batch):
            self.log("loss", loss := self.model(**batch)["loss"], sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def on_train_end(self):
            report([*weights(self), self.trainer.callback_metrics["loss"].item()])


def fit_with_lightning(strategy):
    lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=strategy,
        # This is the default. Looking for another imports mpi4py, which may have no MPI to load.
        plugins=[LightningEnvironment()],
        max_epochs=2,
        default_root_dir=Path(sys.argv[2]).parent,
    ).fit(Lit(), torch.utils.data.DataLoader(examples(), 4))


def lightning_ddp():
    fit_with_lightning("ddp")


def lightning_spawn():
    fit_with_lightning("ddp_spawn")


def background_checkpoint():
    import torch.distributed.checkpoint as checkpoint

    dist.init_process_group("gloo")
    group, path = dist.new_group(backend="gloo"), Path(sys.argv[2]).parent / "checkpoint"
    model = torch.nn.parallel.DistributedDataParallel(Regression())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step, example in enumerate(examples()[dist.get_rank() :: 2]):
        if step == 3:
            saving = checkpoint.async_save(
                model.state_dict(), checkpoint_id=path, process_group=group
            )
        model(**example)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
    saving.result()
    trained = weights(model)
    checkpoint.load(model.state_dict(), checkpoint_id=path)
    report(trained + weights(model))
    dist.destroy_process_group()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
