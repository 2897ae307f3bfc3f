"""Gives the assertions in the shared helpers the same detailed failures as those in tests."""

import pytest

pytest.register_assert_rewrite("support")
