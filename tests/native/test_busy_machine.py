"""Threads follow the work and the quota, and a fork never inherits a held lock."""

import multiprocessing
import threading

import numpy as np
import pytest
import threadpoolctl

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.base import cores
from autograd_lab.compiler.cpu import machine
from autograd_lab.ops import matmul


@pytest.mark.parametrize(
    "groups, files, expected",
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, float("inf")),
        ("0::/a/b", {"a/cpu.max": "200000 100000\n", "a/b/cpu.max": "max 100000\n"}, 2),
        (
            "3:memory:/\n2:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9"}, float("inf")),
    ],
)
def test_the_quota_is_the_least_of_all_enclosing_groups(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.quota(tmp_path) == expected


def blas_threads():
    return max(library.get_num_threads() for library in cores._blas_libraries())


@pytest.mark.parametrize("size, quota, expected", [(128, 8, 1), (512, 8, 2), (512, 1.5, 1)])
def test_a_product_gets_the_threads_that_it_repays(monkeypatch, size, quota, expected):
    seen, x = [], al.constant(np.ones((size, size), "float32"))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cores, "quota", lambda: quota)
    monkeypatch.setattr(matmul, "_product", lambda x, y: (seen.append(blas_threads()), x @ y)[1])
    with threadpoolctl.threadpool_limits(2, "blas"):
        assert (x @ x)[0, 0] == size
        assert (seen, blas_threads()) == ([expected], 2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_forked_during_a_compile_can_compile(monkeypatch):
    compiling, forked, translate = threading.Event(), threading.Event(), machine._translate

    def slowly(*args, **kwargs):
        if not compiling.is_set():
            compiling.set()
            forked.wait(0.5)  # Only a fork that does not wait for the compiler comes sooner.
        return translate(*args, **kwargs)

    def compile_for(size):
        assert al.jit(lambda x: anp.exp(x).sum(), backend="native")(np.zeros((size, 3))) == 3 * size

    monkeypatch.setattr(machine, "_translate", slowly)
    monkeypatch.setattr(machine, "_recent", type(machine._recent)())
    thread = threading.Thread(target=compile_for, args=[5])
    thread.start()
    assert compiling.wait(60)
    child = multiprocessing.get_context("fork").Process(target=compile_for, args=[7])
    child.start()
    forked.set()
    child.join(60)
    code = child.exitcode
    child.kill()
    thread.join()
    assert code == 0
