# /// script
# dependencies = ["torchvision"]
# ///
"""It would train for days. Its loader's workers start by the method named on the command line."""

import sys

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

if __name__ == "__main__":
    augment = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()])
    images = datasets.FakeData(10_000_000, (3, 64, 64), transform=augment)
    model = models.resnet18(num_classes=10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for inputs, labels in DataLoader(images, 8, num_workers=2, multiprocessing_context=sys.argv[1]):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
