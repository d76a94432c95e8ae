"""The kinds of domain. Each module here defines one, and ``KINDS`` finds it."""

from __future__ import annotations

import pkgutil
from importlib import import_module

from idaes_tnn.common.choices import check_choice
from idaes_tnn.domains.base import Domain, FittedDomain


def _find() -> dict[str, type[Domain]]:
    modules = [
        import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    kinds = [
        kind
        for module in modules
        for kind in vars(module).values()
        if isinstance(kind, type)
        and kind.__module__ == module.__name__
        and issubclass(kind, Domain)
    ]
    return {kind.name: kind for kind in sorted(kinds, key=lambda kind: (kind.order, kind.name))}


KINDS = _find()
FITTED = {name: kind for name, kind in KINDS.items() if issubclass(kind, FittedDomain)}


def as_domain(given: object) -> Domain:
    """A name, or one of the ``KINDS``, as an instance."""
    if isinstance(given, Domain) and type(given) in KINDS.values():
        return given
    if isinstance(given, type) and given in KINDS.values():
        return given()
    check_choice("domain", name := given if isinstance(given, str) else repr(given), KINDS)
    return KINDS[name]()
