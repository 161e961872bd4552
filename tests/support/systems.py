"""What one system has and another lacks."""

import os

import pytest

IS_WINDOWS = os.name == "nt"

only_windows = pytest.mark.skipif(not IS_WINDOWS, reason="only Windows has this rule")


def windows_lacks(what):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {what}")


def symlink(link, target):
    """Make the link, or skip the test. Windows wants a privilege, and Wine only pretends."""
    try:
        link.symlink_to(target)
    except OSError:
        if not IS_WINDOWS:
            raise
    if not link.is_symlink():
        pytest.skip("this system makes no symbolic links")
