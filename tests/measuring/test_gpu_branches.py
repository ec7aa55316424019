"""The judge's side of measuring on a GPU, with the GPU's properties stood in for and C++ in the runners."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from kernelgym.judge import judge
from kernelgym.judge.device import Device
from kernelgym.judge.timing import contestant, measure
from kernelgym.judge.timing.energy import find_sensor
from kernelgym.judge.timing.workload import timed_calls
from kernelgym.schema.task import Case, TensorSpec
from kernelgym.tasks.suite import load_suite

GPU = Device("cuda", "a stand-in", ("sm_90",), 0, "GPU-00000000-0000-0000-0000-000000000001")


@pytest.fixture
def properties(monkeypatch):
    gpu = SimpleNamespace(
        total_memory=128 << 20, L2_cache_size=1 << 20, pci_domain_id=0, pci_bus_id=0x41, pci_device_id=0
    )
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    return gpu


def test_shapes_are_scaled_only_for_a_gpu_without_room(properties):
    task = load_suite("aten").task("aten.mm.default")
    assert [(call.case, call.scaled) for call in timed_calls(task, GPU)] == [
        (c, True) for c in task.timed_small
    ]
    properties.total_memory = 80 << 30
    assert [(call.case, call.scaled) for call in timed_calls(task, GPU)] == [(c, False) for c in task.timed]


def test_the_sensor_is_found_by_uuid_and_not_by_index(properties, nvml):
    assert find_sensor(GPU).name == f"nvml:{GPU.uuid}"


@pytest.mark.parametrize("slowdown", [1 / 1000, 1000])
def test_no_figure_if_eager_speeds_up_once_the_candidate_is_gone(score, properties, monkeypatch, slowdown):
    monkeypatch.setattr(Device, "torch", "cpu")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: None)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)
    monkeypatch.setattr(judge, "measure", lambda *given: measure(*given[:3], GPU, *given[4:]))
    run, check, watched_calls = contestant.Contestant.run, contestant.Contestant.check, []

    def run_alone_at_another_speed(self, workload, batch):
        lap = run(self, workload, batch)
        seconds = lap.claim.seconds / (slowdown if len(watched_calls) == 2 else 1)
        return replace(lap, claim=lap.claim.model_copy(update={"seconds": seconds}))

    monkeypatch.setattr(contestant.Contestant, "run", run_alone_at_another_speed)
    monkeypatch.setattr(contestant.Contestant, "check", lambda *given: watched_calls.append(check(*given)))
    case = Case(kind="timed", args={"self": TensorSpec(shape=(300, 300))})
    result = score("kernel = relu", change={"timed": (case,)})
    assert result.verdict == "correct"
    if slowdown > 1:
        assert "as long beside the candidate as without it" in result.unmeasured
    else:
        timed = result.measurement.cases[0]
        assert (timed.case, timed.scaled) == ("self=float32[300, 300]", False)
        assert 0 < timed.busy_s <= timed.time_s
