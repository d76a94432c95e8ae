"""Saving loses nothing, and a file that cannot be trusted is refused with the cause."""

import base64
import io
import json
import pickle
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from graphs import CASES, make

from idaes_tnn.common.files import atomic_write
from idaes_tnn.graph import evaluate
from idaes_tnn.surrogate import TransformerSurrogate, storage

SAMPLE = Path(__file__).parents[1] / "samples/version_1.json"
TEXT = SAMPLE.read_text()


def load(text):
    return TransformerSurrogate.load(io.StringIO(text))


def resigned(change):
    """The sample with its sections changed, under a checksum that matches."""
    sections = json.loads(TEXT)["sections"]
    change(sections)
    storage.write(stream := io.StringIO(), sections)
    return stream.getvalue()


def first_array(**changes):
    return lambda sections: sections["graph"]["arrays"][0].update(changes)


def last_node(**changes):
    return lambda sections: sections["graph"]["nodes"][-1].update(changes)


@pytest.mark.parametrize("name", CASES)
def test_every_graph_comes_back_exactly(name):
    graph = make(name)[0]
    inputs, outputs = ["θ", 'a"b', "c\n"], [f"y{k}" for k in range(graph.n_outputs)]
    bounds = dict(zip(inputs, [(0.1, 1 / 3), (-np.inf, 2), (0, 0)]))
    TransformerSurrogate(graph, inputs, outputs, bounds).save(stream := io.StringIO())
    loaded = load(stream.getvalue())
    assert (loaded.input_labels(), loaded.output_labels()) == (inputs, outputs)
    assert loaded.input_bounds() == bounds
    assert [node.name for node in loaded.graph.nodes] == [node.name for node in graph.nodes]
    points = np.random.default_rng(0).normal(size=(4, 3))
    np.testing.assert_array_equal(evaluate(loaded.graph, points), evaluate(graph, points))


def test_version_1_still_gives_the_original_models_forecast():
    """The expected values are the stock generate()'s, for the model that the sample came from."""
    surrogate, expected = load(TEXT), pd.read_csv(SAMPLE.with_suffix(".csv"))
    result = surrogate.evaluate_surrogate(expected)
    np.testing.assert_allclose(result, expected[["a[1]", "b[1]", "a[2]", "b[2]"]], rtol=1e-12)
    assert surrogate.input_bounds() == {"a[0]": (310, 350), "b[0]": (0.5, np.inf)}
    with pytest.raises(ValueError, match="jumps"):
        surrogate.check_box([290, 1], [310, 2])


def test_a_weight_that_steps_share_is_stored_once():
    load(TEXT).save(stream := io.StringIO())
    arrays = json.loads(stream.getvalue())["sections"]["graph"]["arrays"]
    assert len({json.dumps(array) for array in arrays}) == len(arrays)


def test_loading_imports_no_framework():
    script = (
        "import sys; from idaes_tnn import TransformerSurrogate as S;"
        "S.load_from_file(sys.argv[1]); print({'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, SAMPLE]).strip() == b"set()"


def test_layout_and_unknown_sections_do_not_matter():
    assert load("\ufeff" + json.dumps(json.loads(TEXT), indent=2, sort_keys=True)).n_inputs() == 2
    assert load(resigned(lambda sections: sections.update(note=[1]))).n_inputs() == 2


@pytest.mark.parametrize("length", [0, 5, 60, len(TEXT) // 2, len(TEXT) - 2])
def test_a_truncated_file(length):
    with pytest.raises(ValueError, match="truncated"):
        load(TEXT[:length])


@pytest.mark.parametrize(
    "content",
    [b'{"surrogate": {}}', b"[1]", b"a,b\n1,2", pickle.dumps({}), b"[" * 100_000],
    ids=["object", "list", "csv", "pickle", "deep"],
)
def test_a_foreign_file(tmp_path, content):
    (path := tmp_path / "other").write_bytes(content)
    with pytest.raises(ValueError, match="other' is not a saved TransformerSurrogate"):
        TransformerSurrogate.load_from_file(path)


def test_a_newer_file():
    with pytest.raises(ValueError, match="version 99, which is newer.*Upgrade"):
        load(TEXT.replace('"version":1', '"version":99'))


def test_a_changed_number_fails_the_checksum():
    with pytest.raises(ValueError, match="corrupt: its checksum"):
        load(TEXT.replace("350.0", "351.0"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sections: sections.pop("graph"), "lacks 'graph'"),
        (lambda sections: sections["input_labels"].pop(), "has 1 names"),
        (lambda sections: sections["jumps"][0].update(inputs=[7]), "jump names an input"),
        (last_node(op="eval"), "'eval'"),
        (last_node(args=[10**6]), "does not precede"),
        (last_node(shape=[-4]), "whole number"),
        (first_array(type="object"), "'object'"),
        (first_array(data="AAAA"), "decompressed"),
        (first_array(shape=[10**6, 10**6]), "too large"),
        (first_array(shape=[1000]), "size of its shape"),
    ],
)
def test_a_malformed_file(change, message):
    with pytest.raises(ValueError, match=f"corrupt.*{message}"):
        load(resigned(change))


def test_an_array_is_never_inflated_past_its_shape():
    text = resigned(first_array(data=base64.b64encode(zlib.compress(bytes(30_000_000))).decode()))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="size of its shape"):
            load(text)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


def test_saving_replaces_a_file_only_when_asked(tmp_path):
    (path := tmp_path / "saved.json").write_text("earlier")
    path.chmod(0o640)
    (link := tmp_path / "link.json").symlink_to(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        load(TEXT).save_to_file(path)
    assert path.read_text() == "earlier"
    load(TEXT).save_to_file(link, overwrite=True)
    assert TransformerSurrogate.load_from_file(path).n_outputs() == 4
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert set(tmp_path.iterdir()) == {path, link}


@pytest.mark.parametrize("earlier", [{}, {"saved.json": "earlier"}])
def test_an_interrupted_save_changes_nothing(tmp_path, monkeypatch, earlier):
    def interrupted(self, stream):
        stream.write("half")
        raise KeyboardInterrupt

    for name, content in earlier.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(TransformerSurrogate, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        load(TEXT).save_to_file(tmp_path / "saved.json", overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == earlier


def test_a_file_that_appears_during_the_write_is_kept(tmp_path):
    path = tmp_path / "result"
    with pytest.raises(FileExistsError), atomic_write(path, overwrite=False, binary=True) as stream:
        stream.write(b"ours")
        path.write_text("theirs")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]
