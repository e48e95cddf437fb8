import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from clickmask.models.device import find_hardware
from clickmask.models.runtime import on_torch_thread, tune_process

THREADS_STARTED_BY_THE_FIRST_SUM = """
import psutil, torch, clickmask_backend.server
torch.get_num_threads()
before = psutil.Process().num_threads()
torch.ones(10**6).add_(1)
print(psutil.Process().num_threads() - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(os.cpu_count() < 2, reason="One core has no teams.")
def test_importing_the_backend_leaves_its_main_thread_without_a_team():
    command, env = [sys.executable, "-c", THREADS_STARTED_BY_THE_FIRST_SUM], os.environ | {"OMP_NUM_THREADS": "2"}
    assert subprocess.check_output(command, env=env, text=True).strip() == "1"


def test_requests_share_one_thread_and_a_command_keeps_its_own():
    with ThreadPoolExecutor(4) as requests:
        nested = partial(on_torch_thread, threading.current_thread)
        used = set(requests.map(on_torch_thread, [threading.current_thread, nested] * 10, timeout=60))
    assert [thread.name for thread in used] == ["torch_0"]
    assert on_torch_thread(threading.current_thread) is threading.main_thread()


def test_a_cpu_computes_with_all_the_bits_of_float32():
    tune_process()
    left, right = torch.randn(2, 512, 512, generator=torch.Generator().manual_seed(0)).to(find_hardware("cpu").dtype)
    torch.testing.assert_close((left @ right).double(), left.double() @ right.double(), rtol=0, atol=1e-3)
