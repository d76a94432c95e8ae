"""The private parts of torch that the tracer relies on."""

import pytest
import torch

from idaes_tnn._compat.torch import (
    PRIVATE_OPERATORS,
    OpOverload,
    TorchDispatchMode,
    operator_name,
    unwrapped,
)


@pytest.mark.parametrize("name", PRIVATE_OPERATORS)
def test_each_private_operator_exists(name):
    packet = getattr(torch.ops.aten, name)
    assert operator_name(getattr(packet, packet.overloads()[0])) == PRIVATE_OPERATORS[name]


def test_a_mode_sees_each_operator_and_can_decompose_it():
    seen = []

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert isinstance(func, OpOverload)
            seen.append((operator_name(func), func.is_view))
            with self:
                result = func.decompose(*args, **kwargs or {})
            return func(*args, **kwargs or {}) if result is NotImplemented else result

    with torch.inference_mode():
        x = torch.ones(2, 2)
        with Mode():
            x.relu_().t().square()
    assert seen == [("relu", False), ("t", True), ("square", False), ("pow", False)]


def test_wrappers_are_taken_off():
    module = torch.nn.Sequential(torch.nn.Linear(1, 1))
    assert unwrapped(torch.nn.DataParallel(torch.compile(module, backend="eager"))) is module
