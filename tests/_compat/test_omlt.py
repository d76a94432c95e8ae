"""Fails if OMLT changes a private name that ``_compat`` relies on."""

import numpy as np
import pyomo.environ as pyo
from omlt.neuralnet.activations import ComplementarityReLUActivation
from omlt.neuralnet.layer import DenseLayer

from idaes_tnn._compat.omlt import complementarity_slacks


def test_a_complementarity_slack_is_the_output_less_the_argument():
    m = pyo.ConcreteModel()
    m.z, m.zhat = (
        pyo.Var([0, 1], initialize={0: 0, 1: 3}),
        pyo.Var([0, 1], initialize={0: -2, 1: 3}),
    )
    layer = DenseLayer([2], [2], np.eye(2), np.zeros(2), activation="relu")
    ComplementarityReLUActivation()(None, None, m, layer)
    for slack, value in zip(complementarity_slacks(m), [2, 0], strict=True):
        slack.set_value(value)
    slacks = [row.slack() for row in m.component_data_objects(pyo.Constraint, active=True)]
    assert slacks and min(slacks) >= 0
