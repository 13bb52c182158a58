"""Real processes under mpiexec."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from autograd_lab import nn
from autograd_lab.distribute.mpi import fingerprint
from tests.replicas.support import UNDER_MPI

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")

needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpiexec and mpi4py"
)

PREAMBLE = """
import os, signal, sys, time
import numpy as np
import autograd_lab as al
from autograd_lab import data, distribute, nn, optimizers
strategy = distribute.MPIStrategy()
(rank,) = strategy.local_replica_ids
def meet():
    return strategy.reduce("sum", 1)
"""


def mpiexec(*arguments, processes=2, cwd=ROOT, seconds=120):
    """The exit status and all the output. A job that hangs fails the test."""
    environment = os.environ | {
        UNDER_MPI: "1",
        "PYTHONPATH": str(ROOT),
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [MPIEXEC, "-n", str(processes), sys.executable, *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=cwd, env=environment, text=True, **pipes) as job:
        try:
            output, _ = job.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)  # mpiexec passes it on to its processes.
            pytest.fail(f"The job hung:\n{job.communicate()[0]}")
    return job.returncode, output


def run_script(folder, script, processes=2):
    (folder / "job.py").write_text(PREAMBLE + textwrap.dedent(script))
    return mpiexec("job.py", processes=processes, cwd=folder)


@needs_mpi
@pytest.mark.parametrize(
    "path",
    [
        "tests/replicas/test_collectives.py",
        "tests/replicas/test_fit.py",
        "tests/precision/test_scaled_tape.py",
        pytest.param("tests/optimizers/test_loss_scale_optimizer.py", marks=pytest.mark.slow),
        pytest.param("tests/optimizers/test_rules.py", marks=pytest.mark.slow),
        pytest.param("tests/optimizers/test_steps.py", marks=pytest.mark.slow),
        pytest.param("tests/precision/test_loss_scale.py", marks=pytest.mark.slow),
    ],
)
def test_the_replica_tests_pass_in_two_processes(path):
    options = ["-q", "-x", "-p", "no:cacheprovider", "-k", "replicas"]
    status, output = mpiexec("-m", "pytest", *options, path, seconds=600)
    assert status == 0, output
    assert output.count(" passed") == 2, output


@needs_mpi
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise KeyError('no data')", "replica 1 has exited with KeyError: 'no data'"),
        ("sys.exit(0)", "replica 1 has exited"),
        ("time.sleep(600)", "s for replica 1"),
        (
            "strategy._replica.channel.add_up = lambda *_: time.sleep(600)",
            "waited in an all-reduce",
        ),
    ],
)
def test_a_process_that_does_not_come_is_named_and_the_job_ends(tmp_path, fault, message):
    script = f"""
        strategy.timeout = 3 if "sleep" in {fault!r} else 60
        if rank == 1:
            {fault}
        meet()
    """
    status, output = run_script(tmp_path, script)
    assert status != 0
    assert message in output


@needs_mpi
def test_three_processes_all_learn_who_raised(tmp_path):
    script = """
        def step():
            1 / (rank - 2)
            distribute.get_replica_context().all_reduce("sum", 1.0)
        try:
            strategy.run(step)
        except Exception as error:
            assert "replica 2" in str(error) and "division by zero" in str(error)
        else:
            sys.exit("no error")
        assert meet() == 3
    """
    assert run_script(tmp_path, script, processes=3) == (0, "")


@needs_mpi
@pytest.mark.slow
def test_digits_train_alike_in_three_processes(tmp_path):
    script = """
        from tests.replicas import digits
        for rows in digits.UNEVEN_LAST_BATCH, digits.TINY_LAST_BATCH:
            digits.assert_same(digits.train(strategy, rows), digits.train(None, rows))
    """
    assert run_script(tmp_path, script, processes=3) == (0, "")


@needs_mpi
@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_process_ends_the_job_and_the_last_file_loads(tmp_path, victim):
    script = f"""
        class Kill(nn.callbacks.Callback):
            def on_train_batch_end(self, batch, logs=None):
                if rank == {victim} and model.optimizer.iterations == 10:
                    os.kill(os.getpid(), signal.SIGKILL)
        with strategy.scope():
            model = nn.Sequential([nn.Dense(10, "softmax")])
            model.compile("adam", "sparse_categorical_crossentropy")
        (x, y), _ = data.load_digits()
        callbacks = [nn.callbacks.ModelCheckpoint("model.safetensors"), Kill()]
        model.fit(x[:128], y[:128], epochs=10**6, callbacks=callbacks, verbose=0)
    """
    status, _ = run_script(tmp_path, script)
    assert status != 0
    assert nn.load_model(tmp_path / "model.safetensors").optimizer.iterations == 8


@needs_mpi
def test_the_cluster_script_in_the_docs_trains_and_resumes(tmp_path):
    page = (ROOT / "docs" / "replicas.md").read_text(encoding="utf-8")
    script = page[page.index("# train.py") :].partition("```")[0]
    (tmp_path / "train.py").write_text(script)
    for epochs in 1, 3:
        status, output = mpiexec("train.py", str(epochs), cwd=tmp_path)
        assert (status, output.count("Test accuracy")) == (0, 1), output
        optimizer = nn.load_model(tmp_path / "digits.safetensors").optimizer
        assert optimizer.iterations + optimizer.skipped_steps == 12 * epochs


def test_without_mpi4py_the_error_says_what_to_install():
    script = f"import sys; sys.modules['mpi4py'] = None{PREAMBLE}"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT
    )
    assert "pip install mpi4py" in result.stderr


@pytest.mark.parametrize("size", [1, 2041, 2042, 4084, 50_001])
def test_a_fingerprint_notices_one_bit_a_sign_or_a_swap(size):
    rng = np.random.default_rng(size)
    values = rng.normal(size=size).astype(np.float32)
    assert fingerprint(values) == fingerprint(values.copy()) != fingerprint(-values)
    assert size == 1 or fingerprint(values) != fingerprint(values[::-1])
    for place in {0, size - 1, *rng.integers(size, size=20)}:
        changed = values.copy()
        changed[place] = np.nextafter(changed[place], np.inf)
        assert fingerprint(changed) != fingerprint(values)


@needs_mpi
@pytest.mark.skipif(not shutil.which("g++"), reason="the twins of GPUs need g++")
def test_each_process_trains_on_its_own_gpu(tmp_path):
    script = """
        import pytest
        from tests.gpu.conftest import use_twins
        use_twins(pytest.MonkeyPatch(), 2)

        def trained(device):
            with al.device(device), strategy.scope():
                model = nn.Sequential([nn.Input((1,)), nn.Dense(1, kernel_initializer="ones")])
                model.compile("sgd", "mse")
            x = np.arange(8, dtype="f4")[:, None]
            model.fit(x, 2 * x, batch_size=4, shuffle=False, verbose=0)
            return model.weights[0]

        there, here = trained("gpu"), trained("cpu")
        assert there.device == f"gpu:{rank}" and here.item() != 1
        assert there.item() == pytest.approx(here.item())
    """
    status, output = run_script(tmp_path, script)
    assert status == 0, output
