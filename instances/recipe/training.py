"""Training a classifier and saving it as ONNX."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from .data import DataSet, Examples
from .losses import Loss


@dataclass(frozen=True)
class Classifier:
    """Everything that determines a network's weights."""

    data: Callable[[], DataSet]
    architecture: Callable[[], nn.Sequential]
    loss: Loss
    epochs: int
    batch_size: int = 64
    learning_rate: float = 5e-3
    seed: int = 0

    def __call__(self, path: Path) -> None:
        data = self.data()
        model = self._train(data.training).eval()
        inputs = torch.from_numpy(data.held_out.inputs)
        # The newer exporter would record this machine's source paths in the file.
        torch.onnx.export(
            model,
            (inputs[:1],),
            path,
            input_names=["input"],
            output_names=["scores"],
            opset_version=13,
            dynamo=False,
        )
        correct = model(inputs).argmax(dim=1).numpy() == data.held_out.labels
        print(f"  {correct.sum()} of {correct.size} held-out inputs are classified correctly")

    def _train(self, examples: Examples) -> nn.Sequential:
        torch.manual_seed(self.seed)
        model = self.architecture()
        inputs, labels = torch.from_numpy(examples.inputs), torch.from_numpy(examples.labels)
        steps = self.epochs * math.ceil(len(labels) / self.batch_size)
        optimiser = torch.optim.AdamW(model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, self.learning_rate, steps)
        for _ in range(self.epochs):
            for rows in torch.randperm(len(labels)).split(self.batch_size):
                loss = self.loss(model, inputs[rows], labels[rows], schedule.last_epoch / steps)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                schedule.step()
        return model
