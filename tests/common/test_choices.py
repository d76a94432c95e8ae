"""Messages for an unknown name."""

import pytest

from idaes_tnn.common.choices import check_choice, check_known


@pytest.mark.parametrize(
    "check",
    [lambda known: check_choice("x", "a", known), lambda known: check_known("a", known, "x")],
)
def test_choices_are_listed_only_if_there_are_some(check):
    with pytest.raises(ValueError, match=r"'a'\. The choices are 'b', 'c'\.$"):
        check(["b", "c"])
    with pytest.raises(ValueError, match=r"'a'\. There is nothing to choose from"):
        check([])
