"""`log` inside `torch.compile`."""

import re
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from in_memory import Train
from ray_multistep_logger import aggregate, log, set_step, sub_run, testing
from ray_multistep_logger.integrations.torch import allow_log_in_compile
from readers import curves

STEPS = {
    "counted": lambda step: None,
    "set": lambda step: set_step(10 * step),
    "int": lambda step: 10 * step,
    "float": lambda step: 20_000_001.0 + step if step else 0.0,
    "tensor": lambda step: torch.tensor(10 * step),
}


@pytest.fixture(autouse=True)
def allowed():
    allow_log_in_compile()
    allow_log_in_compile()
    torch.compiler.reset()


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.release)]
)
@pytest.mark.parametrize("kind", STEPS)
def test_exact_values_in_order_under_gradients_with_no_compilation_at_each_step(backend, kind):
    def forward(weight, scale, step):
        hidden = weight * 2
        log("before", hidden.sum(), step)
        hidden.add_(1)  # the point above must not see this
        log("scale", scale, step)
        log("loss", loss := (hidden * hidden).sum(), step=step)
        return loss

    def train(function):
        weight = torch.ones(2, requires_grad=True)
        with testing.capture() as points:
            for step in range(12):
                function(weight, 0.1 * step, STEPS[kind](step)).backward()
                weight.data, weight.grad = weight.data - weight.grad / 16, None
        return points

    counter = CompileCounterWithBackend(backend)
    points = train(torch.compile(forward, backend=counter, fullgraph=True))
    assert points[:3] == [("before", 4, 0), ("scale", 0, 0), ("loss", 18, 0)]
    assert points == train(forward)
    assert counter.frame_count <= 2


def test_with_aggregate_in_a_sub_run_of_a_rank_that_restarts(network, tmp_path):
    compiled = torch.compile(lambda x: log("x", x * 2), backend="aot_eager", fullgraph=True)
    run = Train(tmp_path)
    for value in (1, 2):
        run.start()
        aggregate("x", "sum", every=2)
        with sub_run("fold"):
            for _ in range(4):
                compiled(torch.tensor(value))
        run.report(checkpoint=f"saved_{value}")
        run.hear()
    run.end()
    assert curves(run.folder / "rank_0/fold") == {"x": [(1, 4), (3, 4), (5, 8), (7, 8)]}


def test_a_wrong_value_names_its_key():
    compiled = torch.compile(lambda x: log("x", x * 2), backend="aot_eager", fullgraph=True)
    with testing.capture(), pytest.raises(ValueError, match="key 'x': the value must be one"):
        compiled(torch.ones(3))


def test_a_torch_that_cannot_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._library.effects", None)
    with pytest.raises(RuntimeError, match=re.escape(f"torch {torch.__version__} cannot keep")):
        allow_log_in_compile.__wrapped__()


def test_twelve_blocks_that_are_compiled_one_by_one_each_log_their_own_key():
    class Block(torch.nn.Module):
        def forward(self, x, step):
            log(self.key, x.sum(), step)
            return x + 1

    blocks = [Block() for _ in range(12)]
    for number, block in enumerate(blocks):
        block.key = f"block {number}"
        block.compile(fullgraph=True, backend="aot_eager")
    with testing.capture() as points:
        for step in range(3):
            x = torch.zeros(1)
            for block in blocks:
                x = block(x, step)
    assert points == [(f"block {n}", n, step) for step in range(3) for n in range(12)]


def test_a_weight_may_be_a_tensor_of_the_graph():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def forward(losses):
        log("loss", losses.mean(), 0, weight=(losses > 0).sum())
        return losses * 2

    with testing.capture() as points:
        forward(torch.ones(3))
        forward(torch.full((1,), 5.0))
    assert points == [("loss", 2, 0)]
