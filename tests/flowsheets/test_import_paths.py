"""What release 0.1's manual imports from the examples is still there, and every script imports."""

import pkgutil
from importlib import import_module

import pytest

from idaes_tnn import surrogates


@pytest.mark.parametrize(
    ("module", "home", "names"),
    [
        ("cstr_physics", "cstr", ["advance"]),
        ("reactor_physics", "reactor", ["Tube", "NOMINAL"]),
        ("methanol_properties", "methanol_properties", ["vapour", "vapour_liquid"]),
        ("methanol_loop", "loop", ["initialise", "solve"]),
    ],
)
def test_the_physics_keeps_its_released_paths(module, home, names):
    old, new = map(import_module, (f"idaes_tnn.flowsheets.{module}", f"idaes_tnn.physics.{home}"))
    assert all(getattr(old, name) is getattr(new, name) for name in names)


def test_every_training_script_imports():
    names = [m.name for m in pkgutil.iter_modules(surrogates.__path__) if "train_" in m.name]
    assert names and all(import_module(f"idaes_tnn.surrogates.{name}").main for name in names)
