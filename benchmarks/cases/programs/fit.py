# /// script
# dependencies = ["lightning"]
# ///
import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 10))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


data = TensorDataset(torch.randn(16_384, 64), torch.randint(10, (16_384,)))
batches = DataLoader(data, batch_size=16), DataLoader(data, batch_size=32)
lightning.Trainer(max_epochs=20).fit(Classifier(), *batches)
