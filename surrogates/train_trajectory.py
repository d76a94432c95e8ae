"""Trains the network of the trajectory case study: two positions of a projectile give the third."""

from __future__ import annotations

import pandas as pd
import torch
from torch import nn

from idaes_tnn import TransformerSurrogate
from idaes_tnn.physics.projectile import TIMES, flight
from idaes_tnn.surrogates import FOLDER, keep_evidence

REACH = 0.1  # m; the training flights start within this of the origin
SPEED = 4.0  # m/s, in each direction
WIDTH = 8
STEPS = 6000
INPUTS = ["x[-1]", "y[-1]", "x[0]", "y[0]"]
OUTPUTS = ["x_next[-1]", "y_next[-1]", "x_next[0]", "y_next[0]"]


class Network(nn.Module):
    """One pre-norm encoder layer. Each row of the output is the position one step later."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(2, WIDTH)
        self.positions = nn.Parameter(torch.randn(2, WIDTH))
        self.layer = nn.TransformerEncoderLayer(
            WIDTH, 2, 16, dropout=0.0, batch_first=True, norm_first=True
        )
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        hidden = self.layer(self.embed(points / REACH) + self.positions)
        return points + REACH * self.head(hidden)


def flights(count: int) -> torch.Tensor:
    """``(count, 3, 2)``: three positions of each flight, one step apart."""
    start, velocity = 2 * torch.rand(2, count, 1, 2) - 1
    return REACH * start + torch.tensor(flight(SPEED * velocity.numpy(), TIMES)).float()


def add_evidence(surrogate: TransformerSurrogate) -> None:
    torch.manual_seed(1)
    unseen = flights(128)
    rows = torch.cat([unseen[:, :2], unseen[:, 1:]], dim=1).flatten(1).numpy()
    table = pd.DataFrame(rows, columns=INPUTS + OUTPUTS)
    keep_evidence(surrogate, None, table)


def main() -> None:
    torch.manual_seed(0)
    network = Network()
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=STEPS)
    for _ in range(STEPS):
        batch = flights(128)
        optimiser.zero_grad()
        nn.functional.mse_loss(network(batch[:, :2]), batch[:, 1:]).sqrt().backward()
        optimiser.step()
        schedule.step()
    unseen = flights(2000)
    error = (network(unseen[:, :2]) - unseen[:, 1:])[:, 1].norm(dim=1).mean()
    print(f"On unseen flights, the third position is off by {1000 * error:.2f} mm on average")
    surrogate = TransformerSurrogate.from_torch(network, unseen[:1, :2], INPUTS, OUTPUTS)
    add_evidence(surrogate)
    surrogate.save_to_file(FOLDER / "trajectory.json", overwrite=True)


if __name__ == "__main__":
    main()
