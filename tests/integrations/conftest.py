from tests.runtime.conftest import fresh_runtime, launches, selected, selector_file  # noqa: F401
