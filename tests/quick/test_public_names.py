"""The public names."""

import importlib
import sys
from pathlib import Path

import pytest

import ray_multistep_logger

ROOT = Path(__file__).parents[2]


def test_every_public_name_loads_and_is_documented():
    for name in ray_multistep_logger.__all__:
        assert getattr(ray_multistep_logger, name)
        assert f"`{name}" in (ROOT / "docs/api.md").read_text()
    assert not hasattr(ray_multistep_logger, "misspelt")


@pytest.mark.parametrize(
    ("adapter", "frameworks"),
    [
        ("lightning", ["lightning.pytorch.loggers", "pytorch_lightning.loggers"]),
        ("transformers", ["transformers"]),
        ("sb3", ["stable_baselines3.common.logger"]),
        ("rllib", ["ray.rllib.callbacks.callbacks"]),
    ],
)
def test_a_missing_framework_names_the_extra(monkeypatch, adapter, frameworks):
    module = f"ray_multistep_logger.integrations.{adapter}"
    monkeypatch.delitem(sys.modules, module, raising=False)
    for framework in frameworks:
        monkeypatch.setitem(sys.modules, framework, None)
    with pytest.raises(ImportError, match=f"the `{adapter}` extra"):
        importlib.import_module(module)
