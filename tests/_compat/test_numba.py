"""Each function is compiled once, and a damaged cache of compiled code is replaced."""

import importlib.util
import sys

import numba
import pytest

from idaes_tnn._compat.numba import awaits_cache, cache_on_disk

DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: data[::-1],
    "zeros inside": lambda data: data[: len(data) // 4] + bytes(64) + data[len(data) // 4 + 64 :],
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_repaired(damage, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "rule.py").write_text("def double(x):\n    return 2 * x\n")
    spec = importlib.util.spec_from_file_location("rule", tmp_path / "rule.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, "rule", module)

    def was_cached():
        cache_on_disk(compiled := numba.njit(module.double))
        assert compiled(1.5) == 3
        return bool(compiled.stats.cache_hits)

    assert [was_cached(), was_cached()] == [False, True]
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [was_cached(), was_cached()] == [False, True]


RULES = """
import numpy as np
from idaes_tnn._compat.numba import jit

def lost(x, y):
    return np.full(1, (x + y) - x)

lost = jit(lost, fastmath=False)

def outer(x):
    return lost(x, 1)[0] + lost(x, 2)[0]

outer = jit(outer, fastmath=True)
"""


def test_a_callee_keeps_its_options_and_is_cached_within_its_caller(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "rules.py").write_text(RULES)
    for cached in False, True:
        spec = importlib.util.spec_from_file_location("rules", tmp_path / "rules.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        monkeypatch.setitem(sys.modules, "rules", module)
        assert awaits_cache(module.outer) != cached
        assert (module.outer(1.0), module.outer(1e30)) == (3, 0)  # Reordered, both would be 3.
        assert bool(module.outer.stats.cache_hits) == cached
        assert not module.lost.signatures and awaits_cache(module.lost)
    assert module.lost(1.0, 4.0) == [4]
