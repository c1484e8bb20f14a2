"""The same training code in a plain script, and in a unit test."""

from ray_multistep_logger import log, log_to, testing


def train(lr, steps):
    x = 1.0
    for step in range(steps):
        x -= lr * 2 * x
        log("loss", x * x, step)


def test_train_logs_the_loss():
    with testing.capture() as points:
        train(lr=0.25, steps=2)
    assert points == [("loss", 0.25, 0), ("loss", 0.0625, 1)]


if __name__ == "__main__":
    test_train_logs_the_loss()
    with log_to("results/plain"):
        train(lr=0.1, steps=50)
    print("tensorboard --logdir results/plain")
