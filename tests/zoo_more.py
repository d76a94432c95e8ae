"""Very small Keras and PatchTST models, for the zoo."""

import torch
import transformers


def patchtst(**settings):
    """A model whose every weight and running statistic matters."""
    small = {"num_input_channels": 2, "context_length": 5, "prediction_length": 2}
    small |= {"patch_length": 2, "patch_stride": 2, "d_model": 4, "num_attention_heads": 2}
    small |= {"num_hidden_layers": 1, "ffn_dim": 5, "num_parallel_samples": 1}
    torch.manual_seed(0)
    model = transformers.PatchTSTForPrediction(transformers.PatchTSTConfig(**small | settings))
    for name, value in model.state_dict().items():
        if value.is_floating_point():
            value += 0.3 * (torch.rand_like if "_var" in name else torch.randn_like)(value)
    return model
