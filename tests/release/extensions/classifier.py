"""A classifier with dropout, buffers, a frozen parameter and both optional attributes."""

import math

from torch import nn


class Net(nn.Module):
    personal_layers = ("head",)
    hidden_layers = ("hidden",)

    def __init__(self, shape, classes):
        super().__init__()
        self.stem = nn.Conv2d(shape[0], 2, 1, bias=False)
        self.norm = nn.BatchNorm2d(2)
        self.hidden = nn.Linear(2 * math.prod(shape[1:]), 6)
        self.hidden.bias.requires_grad_(False)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(6, classes)

    def forward(self, images):
        maps = self.norm(self.stem(images))
        return self.head(self.dropout(self.hidden(maps.view(len(maps), -1)).tanh()))
