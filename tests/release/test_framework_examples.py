"""The examples that load a framework, which takes each of them 15 to 30 seconds."""

import numpy as np

import readers
from readers import curves, steps


def test_torch_trainer(example):
    _, folders = example("examples/train_torch.py")
    assert [folder.name for folder in folders] == ["all_ranks", "rank_0", "rank_1"]
    both, first, second = (np.array(curves(folder)["train/loss"]) for folder in folders)
    assert list(first[:, 0]) == list(range(150))
    assert first[-1, 1] < first[0, 1] / 100
    assert not np.array_equal(first, second)
    np.testing.assert_allclose(both, (first + second) / 2, rtol=1e-6)
    assert steps(curves(folders[2], results=True)["ray/train/loss"]) == [1, 2, 3]
    assert steps(readers.values(folders[2], "weights")) == [0, 1, 2]


def test_lightning_beside_tunes_callback(example):
    _, [folder] = example("examples/lightning_tune.py")
    shown = curves(folder, results=True)
    assert steps(shown["loss_step"]) == steps(shown["epoch"]) == list(range(30))
    assert steps(shown["loss_epoch"]) == steps(shown["val_loss"]) == [9, 19, 29]
    assert [v for _, v in shown["ray/tune/val_loss"]] == [v for _, v in shown["val_loss"]]
    assert steps(readers.values(folder, "weights")) == [0, 1, 2]
    assert len(readers.values(folder, "_hparams_/session_start_info")) == 1


def test_transformers(example):
    _, [folder] = example("examples/transformers_tune.py")
    shown = curves(folder)
    assert steps(shown["train/loss"]) == list(range(1, 21))
    assert steps(shown["eval/loss"]) == [10, 20]
    assert shown["train/loss"][-1][1] < shown["train/loss"][0][1]


def test_sb3(example):
    _, [folder] = example("examples/sb3_tune.py")
    assert steps(curves(folder)["rollout/ep_rew_mean"]) == [128, 256, 384, 512]


def test_rllib(example):
    _, [folder] = example("examples/rllib_ppo.py")
    shown = curves(folder, results=True)
    assert steps(shown["ray/tune/env_runners/episode_return_mean"]) == [256, 512, 768]
    assert shown["episode/return"] == shown["episode/length"]  # CartPole pays 1 for each step
    assert len(shown["episode/return"]) == sum(
        n for _, n in shown["ray/tune/env_runners/num_episodes"]
    )
    ends = np.cumsum([length for _, length in shown["episode/length"]])
    assert steps(shown["episode/length"]) == list(ends)
