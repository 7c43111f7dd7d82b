"""PyTorch's usual loop, on rows that are tensors already, so with no DataLoader to wait for."""

import time

import torch
from torch import nn

from ..workloads import ADAM_EPSILON, MOMENTUM
from . import scoring


class ChannelsLast(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


def model_for(work):
    body = []
    for w, _ in work.layers():
        if w.ndim == 4:
            layer, w = nn.Conv2d(*w.shape[2:], w.shape[0], padding=w.shape[0] // 2), w.transpose(3, 2, 0, 1)
            body += [layer, nn.MaxPool2d(2), nn.ReLU()]
        else:
            layer, w = nn.Linear(*w.shape), w.T
            body += [ChannelsLast()] * (len(body) == 3 * len(work.kernels) > 0) + [layer, nn.ReLU()]
        layer.load_state_dict({"weight": torch.tensor(w), "bias": torch.zeros(len(w))})
    return nn.Sequential(*body[:-1]).to(memory_format=torch.channels_last)


def optimizer_for(work, model):
    if work.optimizer == "adam":
        return torch.optim.Adam(model.parameters(), work.rate, eps=ADAM_EPSILON, fused=True)
    return torch.optim.SGD(model.parameters(), work.rate, MOMENTUM * (work.optimizer == "momentum"), fused=True)


def scaled(x):
    return x * (1 / 255) if x.dtype == torch.uint8 else x


def trainer(work, threads, rows, compiled=False):
    torch.set_flush_denormal(True)  # As TensorFlow and XLA do.
    model, orders = model_for(work), work.orders()
    optimizer, (inputs, labels) = optimizer_for(work, model), map(torch.from_numpy, work.held_as(rows))

    def loss_and_hits(batch):
        x, y = scaled(inputs.index_select(0, batch)), labels.index_select(0, batch)
        logits = model(x.permute(0, 3, 1, 2) if work.kernels else x)
        return nn.functional.cross_entropy(logits, y), (logits.argmax(1) == y).sum()

    loss_and_hits = torch.compile(loss_and_hits) if compiled else loss_and_hits

    def train(epochs):
        torch.set_num_threads(threads)
        started, losses = time.perf_counter(), []
        for _ in range(epochs):
            total = right = 0
            for batch in torch.from_numpy(next(orders)):
                loss, hits = loss_and_hits(batch)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total, right = total + loss.item(), right + hits.item()
            losses.append(total / work.epoch_steps)
        return losses[0], time.perf_counter() - started

    return train


def scorer(work, evaluates, batch_size):
    model = model_for(work)

    @torch.inference_mode()
    def all_logits(inputs):
        batches = torch.from_numpy(inputs).split(batch_size)
        return torch.cat([model(scaled(x)) for x in batches]).numpy()

    return scoring(work, all_logits, evaluates)
