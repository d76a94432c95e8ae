"""Every kind of domain has all its rules, and one new module is enough for a new kind."""

import io
import pkgutil
import sys

import numpy as np
import pandas as pd
import pytest
from models import small

from idaes_tnn import TransformerSurrogate, domains, validate
from idaes_tnn.cli import main
from idaes_tnn.domains import kinds

ROWS = pd.DataFrame(np.random.default_rng(0).uniform(0.6, 1.5, (40, 2)), columns=["a", "b"])
NEW = """
from idaes_tnn.domains.base import FittedDomain
from idaes_tnn.domains.kinds.box import Cube

class TiltedBox(FittedDomain):
    name = "tilted_box"

    @staticmethod
    def fit(points, extent, clusters, final):
        return Cube(points.min(axis=0), points.max(axis=0))

    @staticmethod
    def load(arrays):
        return Cube(*arrays)
"""


def test_each_module_defines_one_public_kind_of_its_name():
    assert {module.name for module in pkgutil.iter_modules(kinds.__path__)} == set(kinds.KINDS)
    assert all(getattr(domains, kind.__name__) is kind for kind in kinds.KINDS.values())


@pytest.mark.parametrize("name", kinds.KINDS)
def test_a_kind_has_every_rule_and_survives_saving(name):
    """A missing rule is an abstract method, so the kind or its shape cannot be made."""
    (first := small().fit_domains(ROWS)).save(stream := io.StringIO())
    second = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    distances = first.domain_distance(2 * ROWS, name)
    assert distances.max() > 0 and distances.equals(second.domain_distance(2 * ROWS, name))


def test_one_new_module_reaches_the_file_validation_and_the_command(tmp_path, monkeypatch, capfd):
    (tmp_path / "tilted_box.py").write_text(NEW)
    monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(tmp_path)])
    found = kinds._find()["tilted_box"]
    del sys.modules[found.__module__], kinds.tilted_box
    for registry in (kinds.KINDS, kinds.FITTED):
        monkeypatch.setitem(registry, found.name, found)
    (surrogate := small().fit_domains(ROWS)).save_to_file(path := tmp_path / "s.json")
    report = validate(surrogate, ROWS.join(surrogate.evaluate_surrogate(ROWS)), formulations=())
    assert report.coverage.coverage["tilted_box"] == 1
    flags = ["--maximize", "x", "--domain", "tilted_box", "--solver", "local"]
    assert main(["optimize", str(path), *flags]) == 0
    assert "on the edge of the domain 'tilted_box'" in capfd.readouterr().out
