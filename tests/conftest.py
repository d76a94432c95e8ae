import signal

import pytest


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A test run that was started in the background inherits a Ctrl-C that is ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
