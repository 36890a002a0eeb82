import gc
import os
import re
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

# Tests spend most of their time compiling, and these flags more than halve that.
QUICK = (
    "--xla_backend_optimization_level=1 --xla_cpu_use_fusion_emitters=false "
    "--xla_cpu_parallel_codegen_split_count=1 --xla_llvm_disable_expensive_passes=true"
)
os.environ["XLA_FLAGS"] = f"{QUICK} {os.environ.get('XLA_FLAGS', '')}"

# Each core has a worker of its own already.
os.environ.setdefault("PJRT_NPROC", "1")
os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

gc.set_threshold(100_000)  # Tracing makes millions of short-lived objects.

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def compiled_programs_are_kept():
    """Also for the tests that call the library's inner parts."""
    from shiftrl._cache import cached_on_disk

    with cached_on_disk():
        yield


@pytest.fixture(scope="session")
def blocks():
    """The code blocks of a page of the manual, from a heading on."""

    def find(page, language="python", heading=""):
        text = (Path(__file__).parents[1] / "docs" / page).read_text("utf-8")
        return re.findall(rf"```{language}\n(.*?)```", text[text.index(heading) :], re.S)

    return find


@pytest.fixture
def example(monkeypatch):
    """Runs a block, and gives its names. A `fitted` agent of its family spares it the training."""
    import gymnasium

    import shiftrl
    from shiftrl.data.domain import as_sources

    def run(block, fitted=None, **names):
        if fitted is not None:
            monkeypatch.setattr(shiftrl.AdaRL, "fit", lambda _, given: as_sources(given) and fitted)
        names = {"gymnasium": gymnasium, "partial": partial, "shiftrl": shiftrl} | names
        exec(block, names)
        return names

    return run


def pytest_collection_modifyitems(items):
    """The folders that train go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("atari", "methods", "vision"))
