import importlib.util
import os

import pytest

_needs_uv = pytest.mark.skipif(not importlib.util.find_spec("uv"), reason="uv is not installed")


@pytest.fixture(params=["pip", pytest.param("uv", marks=_needs_uv)])
def tool(request):
    return request.param


@pytest.fixture(scope="module")
def own_cache_and_no_index(tmp_path_factory):
    """Installers see only the wheels that a test builds."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            patch.delenv(name)
        for name in ("PIP_NO_INDEX", "UV_OFFLINE", "UV_NO_CACHE", "UV_NO_CONFIG"):
            patch.setenv(name, "1")
        patch.setenv("PIP_CONFIG_FILE", os.devnull)
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("nodes")))
        yield
