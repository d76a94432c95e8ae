"""The shapes against SciPy's geometry, their coverage on fresh rows, and their saved form."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import surrogate_of
from scipy.optimize import linprog
from scipy.spatial import Delaunay

import idaes_tnn
from idaes_tnn import TransformerSurrogate
from idaes_tnn.domains import Box, Clusters, ConvexHull, Ellipsoid
from idaes_tnn.domains.kinds import FITTED
from idaes_tnn.domains.kinds.convex_hull import Hulls
from idaes_tnn.surrogate import storage

SAMPLE = Path(__file__).parents[1] / "samples/version_1.json"


def table(rows):
    return pd.DataFrame(rows).add_prefix("x")


def fitted(rows, **options):
    width = np.shape(rows)[1]
    bounds = dict.fromkeys(table(rows), (None, None))
    surrogate = surrogate_of(lambda b, x: b.affine(x, np.ones((1, width))), bounds)
    return surrogate.fit_domains(table(rows), **options)


def changed_sample(change):
    sections = json.loads(SAMPLE.read_text())["sections"]
    change(sections["domains"])
    storage.write(stream := io.StringIO(), sections)
    return TransformerSurrogate.load(io.StringIO(stream.getvalue()))


@pytest.mark.parametrize("width", [2, 3])
def test_with_no_margin_a_small_hull_is_exact(width):
    random = np.random.default_rng(width)
    rows, fresh = random.random((2, 300, width)) @ random.normal(size=(width, width)) * 1e4
    surrogate = fitted(rows[:120])
    inside = surrogate.domain_distance(table(fresh)) < 1e-8
    assert list(inside) == list(Delaunay(rows[:120]).find_simplex(fresh) >= 0)
    assert 0 < inside.mean() < 1
    for kind in (ConvexHull, Ellipsoid, Clusters):
        assert surrogate.domain_coverage(table(rows[:120]), kind(margin=0)) == 1


def test_the_distance_to_a_union_is_the_least_linear_programs():
    random = np.random.default_rng(0)
    pieces = tuple(random.normal(size=(12, 4)) + random.normal(size=4) for _ in range(3))
    points = 1.5 * random.normal(size=(25, 4))

    def distance(piece, x):
        rows = np.c_[np.r_[piece.T, -piece.T], -np.ones(8)]
        return linprog([0] * 12 + [1], rows, np.r_[x, -x], [[1] * 12 + [0]], [1]).fun

    expected = [min(distance(piece, x) for piece in pieces) for x in points]
    assert Hulls(pieces).distances(points) == pytest.approx(expected, abs=1e-7)


def test_default_margins_admit_fresh_rows_in_nine_dimensions_with_a_bounded_size():
    rows, fresh = np.split(np.random.default_rng(0).random((2000, 9)), [1500])
    surrogate = fitted(rows)
    assert surrogate.domain_coverage(table(fresh[:100]), ConvexHull(margin=0)) < 0.5
    for name in FITTED:
        assert surrogate.domain_coverage(domain=name) >= 0.99
        # Three standard errors of 500 rows below 99%.
        assert surrogate.domain_coverage(table(fresh), name) >= 0.977
        assert surrogate.domain_coverage(table(np.eye(9) * 2), name) == 0
    surrogate.save(stream := io.StringIO())
    assert json.loads(stream.getvalue())["sections"]["domains"]["convex_hull"]["arrays"][0][
        "shape"
    ] == [256, 9]


def test_held_out_rows_set_the_margin():
    rows, wider = np.random.default_rng(0).random((2, 100, 2)) * [[[1]], [[1.5]]]
    surrogate = fitted(rows, held_out=table(wider))
    assert all(surrogate.domain_coverage(table(wider), name) >= 0.99 for name in FITTED)


@pytest.mark.parametrize("name", FITTED)
def test_constant_and_collinear_columns_are_held(name):
    a, b = np.random.default_rng(0).random((2, 150))
    rows = np.c_[a, 1e5 * b, 1 - a - b, np.full(150, 300.0), np.zeros(150)]
    surrogate, middle = fitted(rows[:100]), rows.mean(axis=0)
    assert surrogate.domain_coverage(table(rows[100:]), name) > 0.9
    assert surrogate.domain_coverage(table(middle + np.diag([0.01, 1e3, 0.01, 1, 0.01])), name) == 0


@pytest.mark.parametrize(
    "rows", [[[1.0, 2]], [[1.0, 2]] * 5, [[0.0, 1], [1, 3]], [[0.0], [1], [3]]]
)
def test_very_little_data(rows):
    surrogate = fitted(rows)
    assert all(surrogate.domain_coverage(table(rows), name) == 1 for name in FITTED)


def test_clusters_leave_holes_out():
    random = np.random.default_rng(0)
    angle = random.uniform(0, 2 * np.pi, 400)
    ring = random.uniform(0.8, 1, (400, 1)) * np.c_[np.cos(angle), np.sin(angle)]
    blobs = random.normal(size=(400, 2)) * 0.1 + random.choice([-1, 1], (400, 1))
    for rows in (ring, blobs):
        surrogate, hole = fitted(rows), table([[0, 0], [0.3, 0.3], [-0.3, -0.3]])
        assert surrogate.domain_coverage(hole, "convex_hull") == 1
        assert surrogate.domain_coverage(hole, "clusters") == 0


def test_the_sample_file_holds_domains_that_survive_saving():
    first = TransformerSurrogate.load_from_file(SAMPLE)
    first.save(stream := io.StringIO())
    second = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    # The sample's rows lie along the line from (310, 1) to (350, 3).
    rows = pd.DataFrame({"a[0]": [330, 312], "b[0]": [2, 2.9]})
    assert first.domains == second.domains == ("box", "convex_hull", "ellipsoid", "clusters")
    for name in first.domains[1:]:
        assert first.domain_coverage(rows, name) == 0.5
        assert first.domain_margin(name) == second.domain_margin(name)
        assert first.domain_distance(rows, name).equals(second.domain_distance(rows, name))


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d["ellipsoid"].update(margin=-1),
        lambda d: d["clusters"].update(arrays=[]),
        lambda d: d["convex_hull"].update(arrays=d["ellipsoid"]["arrays"]),
        lambda d: d["frame"].pop(),
        lambda d: d["ellipsoid"].update(arrays=d["convex_hull"]["arrays"]),
        lambda d: d["clusters"].pop("margin"),
    ],
)
def test_malformed_domains_are_a_corrupt_file(change):
    with pytest.raises(ValueError, match="corrupt"):
        changed_sample(change)


@pytest.mark.parametrize("name", ["convex_hull", "ellipsoid", "clusters"])
def test_a_file_that_lacks_a_domain_loads_with_the_others(name):
    whole, surrogate = changed_sample(lambda d: None), changed_sample(lambda d: d.pop(name))
    surrogate.save(stream := io.StringIO())
    again = TransformerSurrogate.load(io.StringIO(stream.getvalue()))
    assert again.domains == tuple(other for other in whole.domains if other != name)
    rows = pd.DataFrame({"a[0]": [330, 312], "b[0]": [2, 2.9]})
    for other in again.domains:
        assert again.domain_distance(rows, other).equals(whole.domain_distance(rows, other))
    with pytest.raises(ValueError, match="saved without it.*fit_domains"):
        surrogate.domain_margin(name)


def test_a_file_with_a_domain_of_a_later_release_loads_and_says_so():
    with pytest.warns(UserWarning, match="does not know: 'torus'.*Upgrade"):
        surrogate = changed_sample(lambda d: d.update(torus={"holes": 1}))
    assert surrogate.domains == ("box", "convex_hull", "ellipsoid", "clusters")


@pytest.mark.parametrize("labels", [None, ["u", "v"]])
def test_from_torch_takes_training_data(labels):
    import torch

    first, second = labels or ["x[0]", "x[1]"]
    data = pd.DataFrame({second: [0.0, 1, 2, 4], first: [1.0, 3, 2, 5]})
    surrogate = TransformerSurrogate.from_torch(
        torch.nn.Linear(2, 1), torch.ones(1, 2), labels, None, {first: (0, 9)}, training_data=data
    )
    assert surrogate.input_bounds() == {first: (0, 9), second: (0, 4)}
    assert surrogate.domains == ("box", *FITTED)


def test_bad_input_is_named_and_loses_nothing():
    surrogate = fitted(np.eye(2))
    margin = surrogate.domain_margin()
    for data, message in [
        (table([[1, np.nan]]), "NaN"),
        (table([[1]]), "lacks the columns 'x1'"),
        (table(np.empty((0, 2))), "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            surrogate.fit_domains(data)
    with pytest.raises(ValueError, match="Did you mean 'convex_hull'"):
        surrogate.domain_margin("convexhull")
    for settings in ({"margin": -1}, {"margin": "1"}, {"penalty": 0}, {"penalty": np.inf}):
        with pytest.raises(ValueError, match=next(iter(settings))):
            Box(**settings)
    assert surrogate.domain_margin() == margin and idaes_tnn.domains.Box is Box
