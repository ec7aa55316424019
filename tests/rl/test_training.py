"""Batches, episodes, datasets and the trainers' adapters, through the real judge."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from kernelgym import UsageError, prompt_dataset, trainers
from kernelgym.tasks.suite import load_suite


def test_async_and_batch_calls(gym, wrong):
    async def both():
        return await asyncio.gather(gym.ascore("relu", wrong), gym.areward("relu", "no idea"))

    result, reward = asyncio.run(both())
    assert (result.verdict, reward) == ("incorrect", 0)
    assert [r.verdict for r in gym.score_batch(["relu", "mm"], [wrong, ""])] == ["incorrect", "no_code"]
    with pytest.raises(UsageError, match="2 tasks were given for 1"):
        gym.score_batch(["relu", "mm"], [wrong])


def test_an_episode_feeds_back_and_resumes(gym, right, wrong, tmp_path):
    log = tmp_path / "episode.jsonl"
    episode = gym.episode("relu", turns=2, log=log)
    assert "def kernel(self)" in episode.reset()[0]["content"]
    step = episode.step(wrong)
    assert (step.reward, step.done) == (0, False)
    assert "first wrong at index" in step.messages[-1]["content"]

    log.write_bytes(log.read_bytes() + b'{"format":1,"rep')
    resumed = gym.episode("relu", turns=2, log=log)
    assert resumed.reset() == step.messages
    last = resumed.step(right)
    assert (last.reward, last.done, last.messages) == (0.5, True, [])
    assert (resumed.reset(), len(resumed.turns)) == ([], 2)
    with pytest.raises(UsageError, match="reset"):
        resumed.step(right)
    with pytest.raises(UsageError, match=r"not of aten\.mm"):
        gym.episode("mm", log=log).reset()


def test_a_log_that_an_editor_saved_loses_no_turn(gym, tmp_path):
    log = tmp_path / "episode.jsonl"
    episode = gym.episode("relu", log=log)
    episode.reset()
    episode.step("no idea")
    log.write_bytes(b"\xef\xbb\xbf" + log.read_bytes().strip())
    episode.reset()
    episode.step("still none")
    episode.reset()
    assert [turn.reply for turn in episode.turns] == ["no idea", "still none"]


@pytest.mark.parametrize(
    ("source", "language", "words"),
    [("kernelgym/mine", "triton", "of suite mine"), ("kernelgym/smoke", "cuda", "asks for cuda")],
)
def test_a_dataset_for_another_gym_is_refused(source, language, words, gym):
    reward = trainers.trl_reward(gym)
    assert reward([""], ["relu"], data_source=["kernelgym/smoke"], extra_info=[{"language": "triton"}]) == [0]
    with pytest.raises(UsageError, match=words):
        reward([""], ["relu"], data_source=[source], extra_info=[{"language": language}])


def test_a_file_that_is_no_log_is_left_alone(gym, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("my notes")
    with pytest.raises(UsageError, match="not an episode's log"):
        gym.episode("relu", log=notes).reset()
    assert notes.read_text() == "my notes"


def test_trl_reward_takes_text_and_conversations(gym, right):
    completions = [[{"role": "assistant", "content": right}], "no idea"]
    rewards = trainers.trl_reward(gym)(
        prompts=["", ""], completions=completions, task=["relu", "relu"], trainer_state=None
    )
    assert rewards == [0.5, 0]


def test_verl_scores_a_row_of_the_dataset(right):
    pytest.importorskip("datasets")
    (row,) = prompt_dataset("smoke", tasks=["relu"])
    options = {"gym": {"sandbox": "local", "device": "cpu"}, "reward": {"base": 0.3}}
    scored = trainers.compute_score(
        row["data_source"], right, row["reward_model"]["ground_truth"], row["extra_info"], **options
    )
    assert scored == {"score": 0.3, "correct": 1, "cheated": 0, "needs_gpu": 0}
    trainers._gyms.popitem()[1].close()


def test_export_writes_both_splits(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    command = [sys.executable, "-m", "kernelgym", "tasks", "export", "--suite", "aten", "--out", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    train, test = (
        parquet.read_table(tmp_path / f"{split}.parquet").to_pylist() for split in ("train", "test")
    )
    assert sorted(row["task"] for row in train + test) == sorted(load_suite("aten").ids)
    assert {row["extra_info"]["split"] for row in test} == {"test"}
    assert train[0]["prompt"][0]["role"] == "user"
    assert train[0]["task"] in train[0]["prompt"][0]["content"]


@pytest.mark.slow
def test_real_grpo_steps(tmp_path):
    pytest.importorskip("trl")
    example = Path(__file__).parents[2] / "examples" / "train_grpo.py"
    command = [sys.executable, example, "--steps", "2", "--max-tokens", "24", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert done.stdout.count("mean reward") == 2
