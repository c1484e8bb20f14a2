"""`adopt_writers`, in processes of its own, since it cannot be undone."""

from helpers import run_script
from readers import curves, hparams

SOURCE = """
    import sys
    import numpy as np
    from ray_multistep_logger import adopt_writers, aggregate, log_to

    adopt_writers()
    assert not {"torch", "tensorboardX"} & set(sys.modules)
    sys.meta_path.pop(0)
    import tensorboardX  # as if before the call
    early = tensorboardX.SummaryWriter("early")
    adopt_writers()
    adopt_writers()
    import torch.utils.tensorboard

    for name, module in [("x", tensorboardX), ("torch", torch.utils.tensorboard)]:
        with log_to("run"):
            aggregate("a", "mean")
            with module.SummaryWriter(f"logs/{name}") as writer:
                for value in (1, 3):
                    writer.add_scalar("a", value, 1)
                    writer.add_scalars("lines", {"y": value}, value)
                row = ["row"] if name == "x" else [None, "row"]
                writer.add_hparams({"lr": 1, "api_key": "x"}, {}, *row)
                writer.add_embedding(np.ones((2, 2)))
                writer.add_histogram("a", np.ones(2))
            early.add_scalar("b", 1, len(name))
        with module.SummaryWriter(f"outside/{name}") as writer:
            writer.add_scalar("a", 5, 5)
    early.add_scalar("b", 9, 9)
    early.close()
"""


def test_both_libraries_before_and_after_the_call_inside_and_outside_a_run(tmp_path):
    output = run_script(tmp_path, SOURCE)
    for name, lines in [("x", "lines/y"), ("torch", "lines_y")]:
        assert curves(tmp_path / "run" / name) == {"a": [(1, 2)]}
        assert curves(tmp_path / "run" / name / lines) == {"lines": [(1, 1), (3, 3)]}
        assert hparams(tmp_path / "run" / name / "row") == {"lr": 1}
        assert "00000/default" in (tmp_path / "run" / name / "projector_config.pbtxt").read_text()
        assert curves(tmp_path / "outside" / name) == {"a": [(5, 5)]}
    assert curves(tmp_path / "run/early") == {"b": [(1, 1), (5, 1)]}
    assert curves(tmp_path / "early") == {"b": [(9, 9)]}
    assert not list(tmp_path.glob("logs/**/*tfevents*"))
    assert not list(tmp_path.glob("outside/*/*.multistep"))
    assert output.count("was logged as scalar") == 1
