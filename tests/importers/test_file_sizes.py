"""Model files past the stated sizes are refused before they are read."""

import io
import os
import zipfile

import h5py
import pytest
from forecasters import arguments, forecaster, imported
from zoo_more import functional, layers

from idaes_tnn import TransformerSurrogate
from idaes_tnn.surrogate import storage


def test_a_saved_surrogate(tmp_path):
    (path := tmp_path / "huge.json").touch()
    os.truncate(path, 2**29 + 1)
    with pytest.raises(ValueError, match=r"huge\.json.*too large.*512 MiB"):
        TransformerSurrogate.load_from_file(path)


def test_a_stream_is_cut_off_and_nothing_unreadable_is_written(tmp_path, monkeypatch):
    class Endless:
        def read(self, count):
            return " " * count

    monkeypatch.setattr(storage, "LARGEST", 1000)
    with pytest.raises(ValueError, match="too large"):
        TransformerSurrogate.load(Endless())
    with pytest.raises(ValueError, match="too large"):
        imported(forecaster()).save_to_file(tmp_path / "new.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name, limit", [("config.json", 64), ("model.safetensors", 1024)])
def test_a_checkpoint(name, limit, tmp_path):
    (model := forecaster()).save_pretrained(tmp_path)
    os.truncate(tmp_path / name, limit * 2**20 + 1)
    with pytest.raises(ValueError, match=f"{name}.*too large.*{limit:,} MiB"):
        TransformerSurrogate.from_huggingface(tmp_path, **arguments(model.config))


@pytest.mark.parametrize("huge", ["file", "config.json", "model.weights.h5", "array"])
def test_a_keras_archive(huge, tmp_path):
    functional((2,), layers.Dense(1)).save(path := tmp_path / "model.keras")
    with zipfile.ZipFile(path) as archive:
        members = {name: io.BytesIO(archive.read(name)) for name in archive.namelist()}
    if huge == "array":
        with h5py.File(members["model.weights.h5"], "a") as weights:
            weights.create_dataset("zeros", (2**30,), "f4", compression="gzip")
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.getvalue())
            if name == huge:
                archive.getinfo(name).file_size = 2**27 if name == "config.json" else 2**30
    if huge == "file":
        os.truncate(path, 2**30 + 1)
    with pytest.raises(ValueError, match="is too large"):
        TransformerSurrogate.from_keras(path)


def test_a_keras_archive_that_only_declares_giant_layers(tmp_path):
    functional((2,), layers.Dense(12345)).save(small := tmp_path / "small.keras")
    path = tmp_path / "giant.keras"
    with zipfile.ZipFile(small) as source, zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            units = b"12345" if name != "config.json" else b"1000000000000"
            archive.writestr(name, source.read(name).replace(b"12345", units))
    with pytest.raises(ValueError, match="describes is too large"):
        TransformerSurrogate.from_keras(path)
