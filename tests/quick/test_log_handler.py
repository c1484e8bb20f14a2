import logging

import pytest

from helpers import run_script
from ray_multistep_logger import LogHandler, testing


@pytest.fixture
def logger(request):
    logger = logging.getLogger(request.node.name)
    logger.setLevel(logging.INFO)
    return logger


def test_metrics_become_points_and_messages_do_not(logger):
    logger.addHandler(LogHandler())
    with testing.capture() as points:
        logger.getChild("module").info("done", extra={"metrics": {"a": {"b": 0.3}}, "step": 7})
        logger.info("ordinary")
        logger.debug("too low", extra={"metrics": {"c": 1}, "step": 1})
    assert points == [("a/b", 0.3, 7)]
    assert logger.level == logging.INFO


def test_each_message_has_a_step_of_its_own(logger):
    logger.addHandler(LogHandler(text=True))
    with testing.capture() as points:
        for number in range(50):
            logger.info("__%d__", number)
    assert [point.value for point in points] == [f"__{number}__" for number in range(50)]
    assert [point.step for point in points] == sorted({point.step for point in points})


def test_a_wrong_record_is_reported_with_its_key(logger, capsys):
    logger.addHandler(LogHandler())
    with testing.capture() as points:
        logger.info("half a step", extra={"metrics": {"loss": 1}, "step": 0.5})
    assert points == []
    assert "key 'loss': the step must be" in capsys.readouterr().err


def test_on_the_root_logger_our_warnings_still_print_and_do_not_loop(tmp_path):
    source = """
        import logging
        from ray_multistep_logger import LogHandler, log, testing

        logging.root.addHandler(LogHandler(text=True))
        with testing.capture() as points:
            log("a", 1, 1)
            log("a", 1, 0)
            logging.getLogger("mine").warning("my warning")
        assert [point.value for point in points] == [1, 1, "my warning"]
        assert logging.root.level == logging.WARNING
    """
    output = run_script(tmp_path, source)
    assert output.count("step 0 came after step 1") == output.count("my warning") == 1
