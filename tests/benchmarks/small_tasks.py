"""Small tasks as a user might write them, and a bare loop over each: `small_tasks.py TASK TRIALS EPOCHS`."""

import random
import sys
import time

import torch
from torch import nn

BATCH = 64


def labelled(shape, classes, count, seed):
    """The class is that of a fixed random linear teacher."""
    inputs = torch.randn(count, *shape, generator=torch.Generator().manual_seed(seed))
    teacher = torch.randn(inputs[0].numel(), classes, generator=torch.Generator().manual_seed(99))
    return inputs, (inputs.flatten(1) @ teacher).argmax(1)


class Last(nn.GRU):
    def forward(self, inputs):
        return super().forward(inputs)[0][:, -1]


def mlp():
    hidden = [(nn.Linear(inputs, 48), nn.BatchNorm1d(48), nn.ReLU(), nn.Dropout(0.2)) for inputs in (20, 48)]
    return nn.Sequential(*hidden[0], *hidden[1])


def convnet():
    blocks = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 6), (6, 12))]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten())


#: The shape of an input, the feature extractor, and the width of its features.
MODELS = {
    "Shallow": ((4,), lambda: nn.Sequential(nn.Linear(4, 32), nn.ReLU()), 32),
    "Mlp": ((20,), mlp, 48),
    "Convnet": ((1, 12, 12), convnet, 108),
    "Recurrent": ((8, 6), lambda: Last(6, 24, batch_first=True), 24),
}
CLASSES, SIZES = 4, {"train": 640, "validation": 256, "test": 256}


def split_of(model, split):
    return labelled(MODELS[model][0], CLASSES, SIZES[split], list(SIZES).index(split))


def bare_loop(model, trials, epochs):
    """The best score, and the seconds in the loop. It has the same penalty, and scores every epoch."""
    torch.set_num_threads(1)
    (inputs, targets), (held_out, truth) = split_of(model, "train"), split_of(model, "validation")
    _, features, width = MODELS[model]
    # The first optimiser imports a part of torch.
    torch.optim.Adam(features().parameters())
    scores, started = [], time.perf_counter()
    for _ in range(trials):
        body, head = features(), nn.Linear(width, CLASSES)
        optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], 10 ** random.uniform(-4, -1), fused=True)
        lambda1, lambda2 = 10 ** random.uniform(-5, -1), 10 ** random.uniform(-5, -1)
        for _ in range(epochs):
            body.train()
            for rows in torch.randperm(len(targets)).split(BATCH):
                found = body(inputs[rows])
                penalty = lambda1 * found.square().sum(1).mean() + lambda2 * head.weight.square().sum()
                loss = nn.functional.cross_entropy(head(found), targets[rows]) + penalty
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            with torch.no_grad():
                score = (head(body.eval()(held_out)).argmax(1) == truth).float().mean().item()
        scores.append(score)
    return max(scores), time.perf_counter() - started


if __name__ == "__main__":
    print(*bare_loop(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
