"""The public names."""

import importlib
import json
import sys
from pathlib import Path

import pytest

import ray_multistep_logger
from surface import surface

ROOT = Path(__file__).parents[2]
RELEASED = [
    pytest.param(module, names, id=f"{file.parent.name} {module}")
    for file in ROOT.glob("tests/data/*/surface.json")
    for module, names in json.loads(file.read_text()).items()
]


@pytest.mark.parametrize(("module", "released"), RELEASED)
def test_every_released_name_still_takes_every_released_call(module, released):
    def positional(parameters):
        return [parameter for parameter in parameters if parameter.startswith("POSITIONAL")]

    pytest.importorskip(module, exc_type=ImportError)  # the oldest versions lack some frameworks
    today = surface(module)
    assert set(released) <= set(today)
    for name, before in released.items():
        now = today[name]
        assert (before is None) == (now is None), name
        if before is not None:
            assert set(before) <= set(now), name
            assert positional(now)[: len(positional(before))] == positional(before), name
            assert all("=" in added for added in set(now) - set(before)), name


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
