import pytest

from ray_multistep_logger._events.hparams import flatten

RANDOM = "Zq8" * 8
NAMES = """OPENAI_KEY encryption_key PGPASSWORD db_pass password1 AWSSecretKey apiKey api_tokens
    cookie token hftoken Authorization"""


@pytest.mark.parametrize(
    "config",
    [
        *({name: "x"} for name in NAMES.split()),
        {"HF_TOKEN_READ": RANDOM},
        {"storage_options": {"key": RANDOM}},
        {"auth": {"user": "me", "pass": "x"}},
        {"a": "https://x@example.com/repo"},
        {"a": "s3://id:se/cret@bucket"},
        {"a": "https://example.com/f?X-Amz-Signature=x"},
        {"a": f"sk-{RANDOM}"},
        {"a": ["--api-key", "x"]},
        {"a": "run --lr 1 --password x"},
        {"a": [("Authorization", "x")]},
        {"a": [{"lr": 1, "token": "x"}]},
        {"a": "Bearer x"},
    ],
)
def test_left_out(config):
    assert flatten(config) == {}


@pytest.mark.parametrize(
    "config",
    [
        {"max_tokens": 5, "per_token": 0.5, "num_keys": 3, "use_auth_token": True},
        {"tokenizer": "gpt2", "eos_token": "</s>", "token_mixer": "attention", "author": "me"},
        {"key": "loss", "sort_key": "length", "bypass": "yes", "model": "hf_bert_base_uncased"},
        {"a": "[{'max_token': 5}]", "b": "abfss://container@account/x", "c": "['query', 'key']"},
    ],
)
def test_kept(config):
    assert flatten(config) == config
