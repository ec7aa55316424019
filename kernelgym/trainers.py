"""Reward functions in the shapes that TRL and verl call."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from kernelgym.gym import Gym
from kernelgym.rl.reward import Reward
from kernelgym.schema.record import Verdict

__all__ = ["compute_score", "trl_reward"]

_gyms: dict[str, Gym] = {}
_opening = threading.Lock()


def trl_reward(gym: Gym) -> Callable[..., list[float | None]]:
    """For `GRPOTrainer(reward_funcs=...)`, with a dataset that has `prompt_dataset`'s `task` column."""

    def kernelgym(completions: Sequence[Any], task: Sequence[str], **_: Any) -> list[float | None]:
        return gym.reward_batch(task, [_text(completion) for completion in completions])

    return kernelgym


def _text(completion: Any) -> str:
    if isinstance(completion, str):
        return completion
    content = next((m.get("content") for m in reversed(completion) if m.get("role") == "assistant"), "") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: str,
    extra_info: dict[str, Any] | None = None,
    *,
    gym: dict[str, Any] | None = None,
    reward: dict[str, Any] | None = None,
    **_: Any,
) -> dict[str, float]:
    """For verl's `custom_reward_function`. Its `reward_kwargs` may give `Gym`'s and `Reward`'s arguments.

    verl cannot leave a sample out, so `needs_gpu` scores 0 unless `reward` sets it.
    """
    options: dict[str, Any] = dict(gym or {})
    if "url" not in options:
        options.setdefault("language", (extra_info or {}).get("language", "triton"))
    scoring = Reward(**{"needs_gpu": 0.0, **(reward or {})})
    with _opening:
        key = repr((sorted(options.items()), scoring))
        if key not in _gyms:
            _gyms[key] = Gym(reward=scoring, **options)
    result = _gyms[key].score(ground_truth, solution_str)
    return {
        "score": scoring(result) or 0.0,
        "correct": float(result.verdict == Verdict.CORRECT),
        "cheated": float(result.verdict == Verdict.CHEATED),
        "needs_gpu": float(result.verdict == Verdict.NEEDS_GPU),
    }
