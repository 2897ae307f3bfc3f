"""Fixtures that several test files share."""

import pytest

# This must come first, so that assertions in the helpers fail in as much detail as those in tests.
pytest.register_assert_rewrite("support")

from support.archives import write_regular  # noqa: E402


@pytest.fixture(scope="session")
def regular_archive(tmp_path_factory):
    """A folder from `write_regular`, which no test may change."""
    folder = tmp_path_factory.mktemp("regular")
    write_regular(folder)
    return folder
