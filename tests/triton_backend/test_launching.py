"""The ways in which host code launches a kernel."""

from typing import NamedTuple

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource


@triton.jit
def increment(x, n, BLOCK: tl.constexpr = 16):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)


CONFIGS = [triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})]


class Scaled(NamedTuple):
    tensor: torch.Tensor
    scale: float


def test_kinds_of_argument(device):
    @triton.jit
    def gather_all(out, pair, sizes, missing, flag, large, precise: tl.float64, bits):
        tl.store(out, tl.load(pair.tensor) * pair.scale)
        tl.store(out + 1, sizes[0] + sizes[1] * sizes[2])
        tl.store(out + 2, 7 if missing is None else 8)
        tl.store(out + 3, flag)
        tl.store(out + 4, large >> 60)
        tl.store(out + 5, precise)
        tl.store(out + 6, tl.load(bits))

    out, one = torch.zeros(7, dtype=torch.float64), torch.ones(1)
    bits = triton.reinterpret(one, tl.int32)
    gather_all[(1,)](out, Scaled(one, 0.1), (5, 1, -3), None, True, 2**64 - 1, precise=0.1, bits=bits)
    assert out.tolist() == [torch.tensor(0.1).item(), 2, 7, 1, 15, 0.1, 0x3F800000]


def test_the_runtime_is_given_every_tensor(emulator):
    @triton.jit
    def add_all(out, tensors):
        tl.store(out, tl.load(tensors[0]) + tl.load(tensors[1]))

    out, a, b = torch.ones(1), torch.ones(1), torch.ones(1)
    add_all[(1,)](out, (a, triton.reinterpret(b, tl.float32)))
    ((name, tensors),) = emulator.launches
    assert name == "add_all" and list(map(id, tensors)) == [id(out), id(a), id(b)]
    assert emulator.phases == ["compile", "emulate"]


def test_no_callback_runs_inside_a_launch(emulator):
    seen = {}

    def note(name, result=None):
        def callback(*_, **__):
            seen[name] = seen.get(name, False) or emulator.in_launch
            return result

        return callback

    @triton.autotune(
        [triton.Config({}, num_warps=warps, pre_hook=note("config")) for warps in (1, 2)],
        key=[],
        pre_hook=note("before"),
        post_hook=note("after"),
    )
    @triton.heuristics({"VALUE": note("heuristic", 3)})
    @triton.jit
    def store(out, VALUE: tl.constexpr):
        tl.store(out, VALUE)

    store[note("grid", (1,))](out := torch.zeros(1))
    assert out.item() == 3
    assert seen == dict.fromkeys(["config", "before", "after", "heuristic", "grid"], False)


def test_autotuning_repeats_an_update_unless_told_to_restore(emulator):
    careful = triton.autotune(CONFIGS, key=["n"], restore_value=["x"])(increment)
    careless = triton.autotune(CONFIGS, key=["n"])(increment)
    x, y = torch.zeros(2, 3)
    careful[(1,)](x, 3)
    careless[(1,)](y, 3)
    assert x.tolist() == [1, 1, 1] and y.tolist() == [2, 2, 2]


def test_an_empty_grid_runs_nothing(device):
    increment[(0,)](x := torch.zeros(3), 3)
    assert not x.any()


@pytest.mark.parametrize(
    ("grid", "error"), [((1, 65536), RuntimeError), ((-1, -1), RuntimeError), ((1.0,), TypeError)]
)
def test_grids_that_a_gpu_refuses(emulator, grid, error):
    with pytest.raises(error):
        increment[grid](torch.zeros(3), 3)


def test_a_grid_sized_from_the_compiled_kernel_and_the_driver(install):
    install("sm_80")
    driver, x = triton.runtime.driver.active, torch.zeros(40)
    limits = driver.utils.get_device_properties(driver.get_active_torch_device().index)
    assert (driver.get_current_target().arch, limits["multiprocessor_count"]) == (80, 108)

    kernel = increment.warmup(x, 40, BLOCK=16, grid=(1,))
    kernel._init_handles()
    assert not x.any() and kernel.metadata.shared == 0 and ".target sm_80" in kernel.asm["ptx"]
    resident = limits["max_num_regs"] // (kernel.n_regs * limits["warpSize"] * kernel.metadata.num_warps)
    kernel[(resident, 1, 1)](x, 40, 16)
    assert x.unique().tolist() == [1]


def test_a_kernel_compiled_ahead_of_time(emulator, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    signature = {"x": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    kernel = triton.compile(ASTSource(increment, signature, {"BLOCK": 4}))
    kernel[(2, 1, 1)](x := torch.zeros(7), 7, 4)
    assert x.unique().tolist() == [1]


def test_code_that_times_its_own_kernels_sees_a_tie(emulator):
    x = torch.zeros(3)
    times = [triton.testing.do_bench(lambda n=n: increment[(1,)](x, n), rep=5) for n in (2, 3)]
    assert times[0] == times[1] and x.tolist() == [2, 2, 1]
