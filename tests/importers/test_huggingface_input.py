"""What ``from_huggingface`` takes, and how it refuses the rest."""

import io
import json
import os
import zipfile

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
from forecasters import arguments, forecaster, imported

from idaes_tnn.importers.checkpoint import ModelSource
from idaes_tnn.surrogate import TransformerSurrogate

BOX = {"a[0]": (1, 2), "b[0]": (1, 2)}


@pytest.fixture(scope="module")
def model():
    return forecaster()


@pytest.fixture
def folder(model, tmp_path):
    model.save_pretrained(tmp_path)
    return tmp_path


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(ModelSource, "private_model", lambda *_: pytest.fail("weights were read"))


def text(surrogate):
    surrogate.save(stream := io.StringIO())
    return stream.getvalue()


def read(source, model):
    return TransformerSurrogate.from_huggingface(source, **arguments(model.config))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": ["a"]}, "channels has 1 names, but the network needs 2"),
        ({"channels": ["a", "a"]}, "Repeated: 'a'"),
        ({"channels": "ab"}, "ordered list"),
        ({"history": "fixed"}, "'constant' or 'free'"),
        ({"past_time_features": np.zeros((3, 1))}, "has 3 steps.*history of 5"),
        ({"past_time_features": np.zeros((5, 2))}, r"shape \(5, 2\).*\(5, 1\)"),
        ({"past_time_features": None}, "needs past_time_features"),
        ({"future_time_features": [0, 1]}, "has 2 steps.*horizon is 3"),
        ({"future_time_features": [0, np.nan, 1]}, "future_time_features holds NaN"),
        ({"horizon": 4}, "from 1 to 3"),
        ({"horizon": 0}, "from 1 to 3"),
        ({"horizon": 1.5}, "integer"),
        ({"horizn": 1}, "horizn"),
        ({"outputs": ["a[4]"]}, r"Unknown in outputs: 'a\[4\]'"),
        ({"outputs": []}, "outputs is empty"),
        ({"offset": [1, 2, 3]}, "each of the 2 channels"),
        ({"offset": [1]}, "each of the 2 channels"),
        ({"offset": {"a": 1}}, "lacks 'b'"),
        ({"factor": [1, 0]}, "factor is 0 for.*'b'"),
        ({"factor": [1, np.inf]}, "factor holds NaN or infinity"),
        ({"controls": {"u": 1}}, "column of 'u'.*from 0 to 0"),
        ({"controls": {"u": 0, "v": 0}}, "column of its own"),
        ({"controls": {"a": 0}}, "Repeated: 'a'"),
        ({"static_real": {"size": 1}}, "model has 0 static real"),
        ({"static_categorical": [0]}, "model has 0 static categorical"),
        ({"input_bounds": {"a[0]": (0, 1)}}, r"lacks 'b\[0\]'"),
        ({"input_bounds": BOX | {"a": (0, 1)}}, r"Did you mean 'a\[0\]'"),
        ({"input_bounds": BOX | {"b[0]": (1, 0)}}, r"'b\[0\]' are reversed"),
        ({"input_bounds": BOX | {"b[0]": (np.nan, 0)}}, "NaN"),
        ({"input_bounds": BOX | {"b[0]": 1}}, "two numbers"),
        ({"training_data": pd.DataFrame({"a": [1]})}, r"lacks the columns 'b\[0\]'"),
        ({"training_data": pd.DataFrame({"a": [1, 2], "b": [1, None]})}, "NaN.*'b'.*row 1"),
        ({"training_data": pd.DataFrame({"a": [], "b": []})}, "no rows"),
        ({"training_data": np.zeros((3, 2))}, "DataFrame"),
    ],
)
def test_a_bad_argument_is_refused_before_the_weights_are_read(model, no_weights, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        imported(model, **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lags_sequence": [0, 2]}, "lag 0.*value that it is to predict"),
        ({"activation_function": "mish"}, "'mish' is not supported.*relu"),
        ({"model_type": "bert"}, "'bert' is not supported.*TimeSeriesTransformerForPrediction"),
        ({"d_model": 100_000}, "too large"),
        ({"context_length": 10**9}, "too large"),
        ({"prediction_length": 5000}, "too large"),
        ({"d_model": "wide"}, "config.json is invalid: d_model must be numeric"),
        ({"encoder_layers": None}, "config.json is invalid: encoder_layers"),
        ({"context_length": "long"}, "config.json is invalid: context_length"),
        ({"lags_sequence": [1, "2"]}, "config.json is invalid: lags_sequence"),
    ],
)
def test_a_bad_configuration_is_refused_likewise(model, folder, no_weights, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(ValueError, match=message):
        read(folder, model)


def test_a_category_must_exist():
    model = forecaster(num_static_categorical_features=1, cardinality=[3])
    with pytest.raises(ValueError, match=r"static_categorical\[0\].*from 0 to 2"):
        imported(model, static_categorical=[3])


def test_nan_weights_are_named():
    model = forecaster()
    model.model.encoder.layers[0].fc1.bias.data[0] = np.nan
    with pytest.raises(ValueError, match="NaN.*encoder.layers.0.fc1.bias"):
        imported(model)


def test_tensors_series_and_dicts_mean_the_same_as_arrays(model):
    given = arguments(model.config)
    assert text(imported(model, offset=[1, 2], factor=[3, 4])) == text(
        imported(
            model,
            offset={"b": 2, "a": 1},
            factor=pd.Series({"b": 4, "a": 3}),
            past_time_features=torch.tensor(given["past_time_features"])[None],
            future_time_features=pd.Series(given["future_time_features"][:, 0]),
        )
    )


def test_training_data_gives_the_bounds_that_are_left_out(model):
    data = pd.DataFrame({"a": [3, 1], "a[0]": [5, 6], "b": [0, 9], "note": ["x", "y"]})
    surrogate = imported(model, history="free", training_data=data, input_bounds={"b[0]": (2, 4)})
    bounds = surrogate.input_bounds()
    assert [bounds[k] for k in ("a[-1]", "a[0]", "b[-4]", "b[0]")] == [
        (1, 3),
        (5, 6),
        (0, 9),
        (2, 4),
    ]


@pytest.mark.parametrize("shard", ["1GB", "2KB"])
def test_a_folder_gives_what_the_object_gives(tmp_path, shard):
    model = forecaster().double()
    model.model.encoder.layers[0].fc1.weight.data /= 3  # float32 cannot hold these.
    model.save_pretrained(tmp_path, max_shard_size=shard)
    assert text(read(str(tmp_path), model)) == text(imported(model))


def test_a_hub_id_fetches_only_the_configuration_and_safetensors(model, folder, monkeypatch):
    asked = set()

    def download(repository, name, revision):
        asked.add((repository, name))
        return str(folder / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert text(read("owner/model", model)) == text(imported(model))
    assert asked == {("owner/model", "config.json"), ("owner/model", "model.safetensors")}


def test_a_revision_is_asked_of_the_hub_for_every_file(model, folder, monkeypatch):
    asked = set()

    def download(repository, name, revision):
        asked.add(revision)
        return str(folder / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    TransformerSurrogate.from_huggingface("owner/model", revision="v2", **arguments(model.config))
    assert asked == {"v2"}
    with pytest.raises(ValueError, match="Leave it out for a folder"):
        imported(model, revision="v2")


@pytest.fixture
def pickled(folder):
    (folder / "model.safetensors").unlink()
    return folder / "pytorch_model.bin"


@pytest.mark.parametrize("archive", [True, False])
def test_pickled_tensors_give_what_the_object_gives(model, pickled, archive):
    torch.save(model.state_dict(), pickled, _use_new_zipfile_serialization=archive)
    assert text(read(pickled.parent, model)) == text(imported(model))


def test_a_pickle_with_code_is_refused_and_not_run(model, pickled):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(pickled.parent / "ran"),)

    torch.save(model.state_dict() | {"code": Code()}, pickled)
    with pytest.raises(ValueError, match="could run code"):
        read(pickled.parent, model)
    assert not (pickled.parent / "ran").exists()


def test_a_pickle_that_is_absent_damaged_or_large_once_unpacked(model, pickled, monkeypatch):
    with pytest.raises(FileNotFoundError, match="no model.safetensors or pytorch_model.bin"):
        read(pickled.parent, model)
    torch.save([1, 2], pickled)
    with pytest.raises(ValueError, match="not the state_dict"):
        read(pickled.parent, model)
    pickled.write_bytes(pickled.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged"):
        read(pickled.parent, model)
    with zipfile.ZipFile(pickled, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/0", bytes(2**21))
    monkeypatch.setattr("idaes_tnn.importers.checkpoint.LARGEST_WEIGHTS", 2**20)
    with pytest.raises(ValueError, match="too large: 2,097,152 bytes"):
        read(pickled.parent, model)


def test_code_in_a_checkpoint_is_never_run(model, folder):
    (folder / "custom.py").write_text("raise SystemExit('it ran')")
    edit_config(folder, auto_map={"AutoConfig": "custom.Config", "AutoModel": "custom.Model"})
    assert text(read(folder, model)) == text(imported(model))


def test_weights_that_are_damaged_or_another_models_are_refused(model, folder):
    edit_config(folder, decoder_layers=2)
    with pytest.raises(ValueError, match="(?s)not those of.*decoder.layers.1"):
        read(folder, model)
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged"):
        read(folder, model)


def test_what_is_no_forecaster_is_refused(model, folder):
    for source, message in [
        (model.model, "makes no forecast"),
        (torch.nn.Linear(1, 1), "not a Linear"),
        (folder / "absent", "no checkpoint folder"),
        (folder / "config.json", "is a file"),
        (folder.parent, "has no config.json"),
    ]:
        with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
            read(source, model)


@pytest.mark.parametrize("history", ["constant", "free"])
def test_a_box_that_holds_the_mean_scalers_jump_is_refused(history):
    surrogate = imported(forecaster(scaling="mean"), history=history, offset=[0, 5])
    surrogate = TransformerSurrogate.load(io.StringIO(text(surrogate)))
    lower, upper = np.full(surrogate.n_inputs(), 1.0), np.full(surrogate.n_inputs(), 4.0)
    surrogate.check_box(lower, upper)
    with pytest.raises(ValueError, match=r"'b\[0\]' include 5, where the network jumps.*'mean'"):
        surrogate.output_bounds(dict.fromkeys(surrogate.input_labels(), (1, 5)))
    # One step of the context that stays off the offset keeps the scale positive.
    surrogate.check_box(lower, np.append(upper[:-1] + 2, 4.0))
    # A channel that is fixed at the jump does not cross it.
    lower[1::2] = upper[1::2] = 5.0
    surrogate.check_box(lower, upper)


def test_the_std_scaler_has_no_jump():
    surrogate = imported(forecaster(scaling="std"))
    surrogate.check_box([-1, -1], [1, 1])
    near = pd.DataFrame({"a[0]": [-1e-9, 1e-9], "b[0]": [-1e-9, 1e-9]})
    assert np.ptp(surrogate.evaluate_surrogate(near).to_numpy(), axis=0).max() < 1e-7
