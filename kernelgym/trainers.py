"""Reward functions in the shapes that TRL and verl call."""

import threading
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from kernelgym.errors import UsageError
from kernelgym.gym import Gym
from kernelgym.rl.reward import Reward
from kernelgym.schema.record import Verdict
from kernelgym.tasks.suite import suite_names

__all__ = ["compute_score", "trl_reward"]

_gyms: dict[str, Gym] = {}
_opening = threading.Lock()


def trl_reward(gym: Gym) -> Callable[..., list[float | None]]:
    """For `GRPOTrainer(reward_funcs=...)`, with a dataset that has `prompt_dataset`'s `task` column."""

    def kernelgym(completions: Sequence[Any], task: Sequence[str], **columns: Any) -> list[float | None]:
        for source, info in zip_longest(columns.get("data_source", ()), columns.get("extra_info", ())):
            _require_match(gym, source, info)
        return gym.reward_batch(task, [_text(completion) for completion in completions])

    return kernelgym


def _require_match(gym: Gym, data_source: str | None, extra_info: dict[str, Any] | None) -> None:
    """A row's task has the same name in any suite and language, so a mix-up would only skew the rewards."""
    if (language := (extra_info or {}).get("language") or gym.language) != gym.language:
        raise UsageError(f"the dataset asks for {language} kernels, but the gym judges {gym.language}")
    origin, _, suite = (data_source or "").partition("/")
    if origin == "kernelgym" and suite != gym.suite and not {suite, gym.suite} <= set(suite_names()):
        raise UsageError(f"the dataset is of suite {suite}, but the gym judges {gym.suite}")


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
    scoring = Reward(**reward) if reward else None
    with _opening:
        key = repr((sorted(options.items()), scoring))
        if key not in _gyms:
            _gyms[key] = Gym(reward=scoring, **options)
    _require_match(_gyms[key], data_source, extra_info)
    result = _gyms[key].score(ground_truth, solution_str)
    return {
        "score": _gyms[key].reward_for(result) or 0.0,
        "correct": float(result.verdict == Verdict.CORRECT),
        "cheated": float(result.verdict == Verdict.CHEATED),
        "needs_gpu": float(result.verdict == Verdict.NEEDS_GPU),
    }
