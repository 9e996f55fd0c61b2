import gc
import os
import subprocess
import sys
import time
from pathlib import Path

import hypothesis
import jax
import pytest

from icljax.core import registry
from icljax.learners import InContext
from icljax.runs import ModelSpec
from icljax.runtime import programs
from icljax.tasks import Linear
from icljax.training import Train

gc.set_threshold(50_000)  # By default, collecting garbage is a tenth of the time of tracing.
jax.config.update("jax_num_cpu_devices", 2)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    if config.option.markexpr == "gpu":
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Two workers share the GPU.
        # Tuning XLA's own matrix products would take longer than the tests.
        os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
    else:
        # Tests spend their time compiling tiny programs. Training keeps its own compiler settings.
        os.environ["JAX_PLATFORMS"] = "cpu"
        os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
        if jax.__version_info__ < (0, 11):  # These older emitters compile in half the time.
            os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
        jax.config.update("jax_platforms", "cpu")


def pytest_runtest_logreport(report):
    if report.duration > 0.3:  # Many tests compile with `jax.jit`, and not through a `Program`.
        programs.make_room()


@pytest.fixture(scope="session", autouse=True)
def compile_once(tmp_path_factory):
    """Tests, their workers and their subprocesses share compiled programs."""
    own = tmp_path_factory.getbasetemp()
    folder = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(scope="session")
def reference():
    folder = Path(__file__).parents[2] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the outputs of other implementations are not in ../shared/reference")
    return folder


@pytest.fixture
def own_registry(monkeypatch):
    """What the test registers is forgotten after it."""
    for family, kinds in registry._FAMILIES.items():
        monkeypatch.setitem(registry._FAMILIES, family, dict(kinds))
    return registry._FAMILIES


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def spec():
    task = Linear(dim=2, points=5)
    return ModelSpec(
        task=task,
        model=InContext(task=task, width=8, heads=2, layers=1),
        train=Train(steps=30, batch_size=8, optimizer="adam", log_every=4, checkpoint_every=10),
    )


class Command(subprocess.Popen):
    def finish(self, status=0):
        """Its output and errors, once it has ended with `status` and no traceback."""
        try:
            out, err = self.communicate(timeout=200)
        finally:
            self.kill()
        assert self.returncode == status, err
        assert "Traceback" not in err
        return out, err

    def wait_for(self, workdir, pattern):
        deadline = time.monotonic() + 200  # Against a hang, which would block the whole suite.
        while not list(workdir.glob(pattern)):
            if time.monotonic() > deadline:
                self.kill()
            assert self.poll() is None, self.stderr.read()
            time.sleep(0.005)


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """Starts the real command line, by default in an empty folder."""
    folder = tmp_path_factory.mktemp("empty")

    def start(*flags, python=("-m", "icljax.main"), cwd=folder, **env):
        return Command(
            [sys.executable, *python, *map(str, flags)],
            cwd=cwd,
            env=os.environ | env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    return start
