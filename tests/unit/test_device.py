"""Device selection, with mocked GPUs."""

import pytest
import torch

from clickmask.errors import SettingsError
from clickmask.models.device import find_hardware

OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")
OLD_GPU = torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device\nMore advice")


def mock_gpus(monkeypatch, *errors):
    """One CUDA device for each of `errors`. A kernel launch on it raises that error, or succeeds if it is None."""
    create_ones = torch.ones

    def launch_kernel(*size, device):
        if error := errors[torch.device(device).index]:
            raise error
        return create_ones(*size)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(errors))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", launch_kernel)


@pytest.mark.parametrize(("error", "cause"), [(OLD_DRIVER, "too old"), (OLD_GPU, "no kernel image")])
def test_an_unusable_gpu_is_skipped_by_auto_and_refused_by_name(monkeypatch, caplog, error, cause):
    mock_gpus(monkeypatch, error)
    assert str(find_hardware("auto")) == "cpu (float32)"
    assert cause in caplog.text
    for name in ("cuda", "cuda:0"):
        with pytest.raises(SettingsError, match=f"CLICKMASK_DEVICE is {name}, .*{cause}"):
            find_hardware(name)


def test_auto_selects_the_first_usable_gpu(monkeypatch):
    mock_gpus(monkeypatch, OLD_GPU, None, None)
    assert [str(find_hardware(name)) for name in ("auto", "cuda:2")] == ["cuda:1 (float16)", "cuda:2 (float16)"]


@pytest.mark.parametrize(("name", "expected"), [("auto", [0, 1, 0]), ("cuda", [0, 1, 0]), ("cuda:1", [1, 1, 1])])
def test_workers_take_turns_at_the_gpus(monkeypatch, name, expected):
    mock_gpus(monkeypatch, None, None)
    assert [find_hardware(name, worker_index).device.index for worker_index in range(3)] == expected
