"""Settings that keep Ray, MLflow and W&B on this machine.

By default Ray listens on the outward address and, even with usage statistics off, asks cloud
metadata addresses where it is running, unless ~/ray_bootstrap_config.yaml exists.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def stay_on_loopback():
    """Call before importing Ray. Child processes inherit the settings."""
    home = tempfile.mkdtemp(prefix="multistep-home-")
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(home, ignore_errors=True))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        RAY_ADDRESS="local",  # never somebody else's cluster
        HOME=home,
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # binds to 127.0.0.1, on Linux too
        AWS_EC2_METADATA_DISABLED="true",
        GLOO_SOCKET_IFNAME="lo" if os.path.exists("/sys/class/net/lo") else "lo0",
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        MLFLOW_DISABLE_TELEMETRY="true",
        DO_NOT_TRACK="1",
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
    )
