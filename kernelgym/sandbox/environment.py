"""The environment variables that both sandboxes give a warm parent."""


def runner_environment(gpu_uuid: str | None) -> dict[str, str]:
    return {
        "CUDA_VISIBLE_DEVICES": gpu_uuid or "",
        # Keeps `torch.cuda.is_available()` from starting CUDA, which would not survive a fork.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        # NumPy starts this pool on import, and the parent must have one thread when it forks.
        "OPENBLAS_NUM_THREADS": "1",
        # OpenMP's threads spin for milliseconds by default, so one that is preempted stalls every call.
        "GOMP_SPINCOUNT": "10000",
        "PYTHONUNBUFFERED": "1",
        "LANG": "C.UTF-8",
        "USER": "kernelgym",
    }
