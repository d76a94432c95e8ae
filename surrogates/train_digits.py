"""Trains the classifier of the verification case study, on scikit-learn's 8 by 8 digits.

The images and their labels are from E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten
Digits, UCI Machine Learning Repository (1998).
"""

from __future__ import annotations

import torch
from sklearn.datasets import load_digits
from torch.nn import functional

from idaes_tnn.surrogates import FOLDER
from idaes_tnn.surrogates.vision import VisionTransformer

SIZES = {"image_size": 8, "patch_size": 4, "dim": 16, "depth": 1}
SIZES |= {"heads": 2, "head_size": 8, "mlp_width": 16, "classes": 10}
STEPS = 4000


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images / 16).float(), torch.tensor(digits.target)
    held_out, used = torch.randperm(len(images)).tensor_split([300])
    network = VisionTransformer(SIZES)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=STEPS)
    for _ in range(STEPS):
        batch = used[torch.randint(len(used), (128,))]
        # Noise keeps the network smooth, which makes it both more robust and easier to bound.
        noisy = (images[batch] + 0.2 * torch.randn(128, 8, 8)).clamp(0, 1)
        optimiser.zero_grad()
        functional.cross_entropy(network(noisy), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    right = network(images[held_out]).argmax(dim=1) == labels[held_out]
    print(f"{right.float().mean():.1%} of {len(held_out)} held-out images are classified correctly")
    network.surrogate().save_to_file(FOLDER / "digits.json", overwrite=True)


if __name__ == "__main__":
    main()
