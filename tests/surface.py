"""Lists the public names and their parameters: `python tests/surface.py FILE.json`."""

import importlib
import inspect
import json
import sys
from pathlib import Path

PACKAGE = "ray_multistep_logger"
ADAPTERS = ("lightning", "mlflow", "rllib", "sb3", "torch", "transformers", "wandb")
MODULES = [
    PACKAGE,
    f"{PACKAGE}.alerts",
    f"{PACKAGE}.testing",
    *(f"{PACKAGE}.integrations.{a}" for a in ADAPTERS),
]


def parameters(value):
    """Give each as "KIND name" or "KIND name=default", or None for what cannot be called."""
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return None
    return [
        f"{p.kind.name} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(value).parameters.values()
    ]


def surface(module):
    """Classes come with the members that we define, and not those of a framework's base class."""
    found, loaded = {}, importlib.import_module(module)
    for name in loaded.__all__:
        found[name] = parameters(value := getattr(loaded, name))
        ours = [base for base in getattr(value, "__mro__", ()) if PACKAGE in base.__module__]
        for member in sorted({member for base in ours for member in vars(base)}):
            if not member.startswith("_") or member in ("__enter__", "__exit__"):
                found[f"{name}.{member}"] = parameters(getattr(value, member))
    return found


if __name__ == "__main__":
    names = {module: surface(module) for module in MODULES}
    Path(sys.argv[1]).write_text(json.dumps(names, indent=1) + "\n")
