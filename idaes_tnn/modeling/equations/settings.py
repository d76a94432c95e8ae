"""The options of the equation formulations, checked and completed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from idaes_tnn.common.choices import check_choice

GROUPS = {
    "STD": "bounds on linear and residual layers, and the max-normalised softmax",
    "LN_I": "the bound on a layer norm's output that holds for any input",
    "MHA_I": "attention weights lie in [0, 1] and sum to 1",
    "MHA_D": "propagated bounds inside attention",
    "MHA_MC": "McCormick envelopes of attention's products",
    "MHA_SE": "envelopes of the softmax",
    "TAYLOR": "bounds on every layer from Taylor models",
}
# Hallsworth (2024), table 4.1.
PRESETS = {
    "All": ("STD", "LN_I", "MHA_I", "MHA_D", "MHA_MC"),
    "No_MC": ("STD", "LN_I", "MHA_I", "MHA_D"),
    "I_only": ("STD", "LN_I", "MHA_I"),
    "LN_only": ("STD", "LN_I"),
    "Prop_MC": ("STD", "LN_I", "MHA_D", "MHA_MC"),
    "LN_prop": ("STD", "LN_I", "MHA_D"),
    "None": ("STD",),
}
BINARY_RELUS = ("big_m", "partition")
RELUS = (*BINARY_RELUS, "complementarity", "relu_plus")
_AUTO = (*PRESETS["No_MC"], "TAYLOR")


@dataclass(frozen=True)
class Settings:
    formulation: str
    groups: frozenset[str]
    auto: bool
    relu: str
    gelu: str | None

    @property
    def smooth(self) -> bool:
        return self.formulation == "full_space"

    @property
    def max_normalised(self) -> bool:
        return "STD" in self.groups and not (self.auto or self.smooth)


def choose(
    formulation: str | None = None,
    enhancements: str | Iterable[str] = "auto",
    relu: str | None = None,
    gelu: str | None = None,
) -> Settings:
    """Checked settings. Without a formulation, the other options say which one is meant."""
    if relu is not None:
        check_choice("relu", relu, RELUS)
    if gelu is not None:
        check_choice("gelu", gelu, ("tanh",))
    formulation = formulation or ("full_space" if relu == "complementarity" else "minlp")
    if formulation == "full_space" and relu in BINARY_RELUS:
        raise ValueError(
            f"relu={relu!r} needs binaries, and formulation='full_space' has none. Use "
            "formulation='minlp', or relu='complementarity'."
        )
    relu = relu or ("complementarity" if formulation == "full_space" else "big_m")
    if isinstance(enhancements, str):
        check_choice("enhancements", enhancements, ["auto", *PRESETS, *GROUPS])
        groups = {"auto": _AUTO, **PRESETS}.get(enhancements, (enhancements,))
    elif isinstance(enhancements, Iterable) and not isinstance(enhancements, dict):
        groups = tuple(enhancements)
        for group in groups:
            check_choice("enhancement group", group, GROUPS)
    else:
        raise TypeError(
            f"enhancements is 'auto', a preset such as 'All' or 'None', or a list of group names, "
            f"not {enhancements!r}."
        )
    return Settings(formulation, frozenset(groups), groups is _AUTO, relu, gelu)
