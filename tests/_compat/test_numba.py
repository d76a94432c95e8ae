"""A damaged cache of compiled code is replaced."""

import importlib.util
import sys

import numba
import pytest

from idaes_tnn._compat.numba import cache_on_disk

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
