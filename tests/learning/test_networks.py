"""The torch networks, against torch's own layers and against themselves."""

import numpy as np
import pytest
import torch

from idaes_tnn import TransformerTrainer
from idaes_tnn.importers.wiring import Wiring
from idaes_tnn.learning.backend import TorchBackend
from idaes_tnn.learning.scaling import Examples
from tests.training_tables import LAYOUTS, TINY, curved, noise


def trained(inputs, outputs, table, **settings):
    """The network, and its table as tensors."""
    trainer = TransformerTrainer(inputs, outputs, table, **TINY | settings)
    trainer.train_surrogate()
    network = trainer._learnt.network.double()
    examples = network.scaling.examples(table[inputs + outputs].to_numpy())
    return network, Examples(*map(torch.tensor, examples))


@pytest.mark.parametrize("ot_steps", [0, 2])
def test_teacher_forcing_on_its_own_forecast_repeats_it(ot_steps):
    labels = [labels.split() for labels in LAYOUTS["controls"]]
    network, examples = trained(*labels, noise(sum(labels, [])), layers=2, ot_steps=ot_steps)
    free, forced = TorchBackend(), TorchBackend()
    forecast = network(examples, free)
    torch.testing.assert_close(network(examples._replace(targets=forecast), forced, True), forecast)
    torch.testing.assert_close(forced.transport_cost(), free.transport_cost())


def test_the_ot_encoder_takes_euler_steps_of_torchs_pre_norm_stack():
    encoder = trained(["x"], ["y"], noise(["x", "y"]), ot_steps=3)[0].float().encoder
    ours, attention = encoder.layers[0], encoder.layers[0].self_attn
    layer = torch.nn.TransformerEncoderLayer(
        8, 2, 8, 0.0, torch.nn.functional.silu, batch_first=True, norm_first=True
    )
    layer.linear1, layer.linear2, layer.self_attn.out_proj = ours.fc1, ours.fc2, attention.out_proj
    layer.norm1, layer.norm2 = ours.self_attn_layer_norm, ours.final_layer_norm
    parts = attention.q_proj, attention.k_proj, attention.v_proj
    layer.self_attn.in_proj_weight.data = torch.cat([part.weight.data for part in parts])
    layer.self_attn.in_proj_bias.data = torch.cat([part.bias.data for part in parts])
    x = start = torch.linspace(-2, 2, 64).sin().reshape(2, 4, 8)
    cost = 0
    for _ in range(3):
        velocity = encoder.layernorm_embedding(layer(x))
        x, cost = x + velocity / 3, cost + velocity.square().mean() / 3
    ops = TorchBackend()
    found, ops.transport = Wiring(ops, ot_steps=3).stack(encoder, start)
    torch.testing.assert_close((found, ops.transport_cost()), (x, cost))


def test_the_transport_penalty_shortens_the_path():
    costs = []
    for penalty in (0, 1):
        settings = {"epochs": 40, "ot_steps": 2, "ot_penalty": penalty}
        network, examples = trained([*"abc"], ["y"], curved(40), **settings)
        network(examples, ops := TorchBackend())
        costs.append(ops.transport_cost())
    assert costs[1] < 0.8 * costs[0]


@pytest.mark.parametrize("architecture", ["transformer", "mlp"])
def test_widening_changes_no_forecast_and_keeps_stages_apart(architecture):
    labels = ["y[0]", "z[0]", "u[1]", "u[2]"], ["y[1]", "z[1]", "y[2]", "z[2]"]
    network, examples = trained(*labels, noise(sum(labels, [])), architecture=architecture)
    before, apart = network(examples, TorchBackend()), network.residual == 0
    network.widen(network.path._replace(residual=3 * np.ones(apart.shape)))
    torch.testing.assert_close(network(examples, TorchBackend()), before)
    assert not network.residual[apart].any() and apart.any() == (architecture == "mlp")
