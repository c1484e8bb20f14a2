import pytest
import torch

from ray_multistep_logger._base.credentials import without_credentials
from ray_multistep_logger._base.hparams import settings, to_row


def flatten(config):
    return to_row(settings(config))


RANDOM = "Zq8" * 8
NAMES = """OPENAI_KEY encryption_key PGPASSWORD db_pass password1 AWSSecretKey apiKey api_tokens
    cookie token hftoken Authorization"""


@pytest.mark.parametrize(
    "config",
    [
        *({name: "x"} for name in NAMES.split()),
        {"secret_key": "word", "api_key": "word", "wandb_key": "word", "signing_key": "word"},
        {"reward_key": RANDOM, "my_key": "3f9a1c0b7d2e", "user_key": "aZbYcXdWeV"},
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
        {"reward_key": "score", "prompt_key": "text", "data/answer_key": "extra_info.answer"},
        {
            "best_key": "val/top5",
            "rank_key": "ndcg@10",
            "idKey": "userName",
            "a": "[{'reward_key': 'x'}]",
        },
        {"think_token": "<think>", "turn_token": "<|im_end|>", "step_token": "\n\n"},
        {"num_secrets": 3, "secret_ratio": 0.5, "class_token": "cls"},
        {"tokenizer": "gpt2", "eos_token": "</s>", "token_mixer": "attention", "author": "me"},
        {"key": "loss", "sort_key": "length", "bypass": "yes", "model": "hf_bert_base_uncased"},
        {"a": "[{'max_token': 5}]", "b": "abfss://container@account/x", "c": "['query', 'key']"},
    ],
)
def test_kept(config):
    assert flatten(config) == config


def test_a_tensor_is_a_number():
    assert flatten({"p": torch.tensor(0.5)}) == {"p": 0.5}


@pytest.mark.parametrize(
    ("uri", "plain"),
    [
        ("s3://id:se/cret@bucket/a?region=x", "s3://bucket/a?region=x"),
        ("https://token@host/a?X-Amz-Signature=x&b=1", "https://host/a?b=1"),
        ("postgresql://me:p@ss@host/db?password=x", "postgresql://host/db"),
        ("abfss://container@account/x", "abfss://container@account/x"),
        ("/a/b@c?d", "/a/b@c?d"),
    ],
)
def test_uris(uri, plain):
    assert without_credentials(uri) == plain
