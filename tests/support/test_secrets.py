from dataclasses import make_dataclass

import pytest

from nodeproof.cli.listing import settings_in
from nodeproof.support.programs import error_tail
from nodeproof.support.secrets import hide_in_data, hide_in_text, hide_in_url, hide_secrets_of


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:s3cr3t@host.example/simple", "https://***@host.example/simple"),
        ("https://s3cr3t@host.example/repo@v1", "https://***@host.example/repo@v1"),
        ("https://me:s3/cr3t@host.example/simple", "https://***@host.example/simple"),
        ("https://me:s3@cr3t@host.example/simple", "https://***@host.example/simple"),
        ("https://me:s3[cr3t@host.example", "https://***@host.example"),
        ("https://me:s3?cr3t@host.example/simple", "https://***"),
        ("https://me:s3#cr3t@host.example/simple", "https://***"),
        ("https://host.example/a.whl?sig=s3cr3t&x=1", "https://host.example/a.whl?***"),
        ("https://host.example/t/s3cr3t/channel", "https://host.example/t/***/channel"),
        ("https://pypi.fury.io/s3cr3t/team/", "https://pypi.fury.io/***/team/"),
        ("https://me@corp.example:s3/cr3t@host.example/a", "https://***@host.example/a"),
        ("https://me:P@ss/s3cr3t@host.example/a", "https://***@host.example/a"),
        ("https://me:P@s.s/s3cr3t@nexus/a", "https://***@nexus/a"),
        ("https://first.last:123/s3cr3t@host.example/a", "https://***@host.example/a"),
        ("https://me:s3cr3t@host.example/repo.git@fix/a", "https://***@host.example/repo.git@fix/a"),
        ("https://host.example/a.whl;jsessionid=s3cr3t", "https://host.example/a.whl;jsessionid=***"),
        ("me:s3cr3t@proxy:3128", "***@proxy:3128"),
    ],
)
def test_a_url_keeps_its_host_and_path(url: str, shown: str) -> None:
    assert hide_in_url(url) == shown


@pytest.mark.parametrize(
    "line",
    [
        "RUN HF_TOKEN=s3cr3t pip install torch",
        "export PGPASSWORD='a s3cr3t'",
        'ENV API_KEY="a \\" s3cr3t" B=1',
        "ENV WANDB_API_KEY s3cr3t",
        "--build-arg=NPM_TOKEN=s3cr3t",
        "hf auth login --token s3cr3t",
        "aws configure set aws_secret_access_key s3cr3t",
        'password = "s3cr3t"',
        '{"accessToken":"s3cr3t"}',
        "curl -H 'Authorization: Basic s3cr3t'",
        "curl -H 'Authorization: Bearer s3cr3t'",
        "curl -H 'PRIVATE-TOKEN: s3cr3t'",
        "curl -u me:s3cr3t host",
        "pip install --proxy me:s3cr3t@proxy:3128 torch",
        "docker login -u me -p s3cr3t",
        "machine host login me password s3cr3t",
        "Looking in indexes: https://a.example/simple,https://me:s3cr3t@b.example/simple",
        "cannot get 'https://host.example/a?x=s3cr3t'.",
        "echo hf_s3cr3tAAAAAAAAAAAAAAAAAAAAAAAAAAAA",
        "Command '['tool', '--token', 's3cr3t']' returned 1",
        "get https://me:s3cr3t and s3cr3t@host.example/a",
        "get https://me:s3cr3t…",
        "includes //me:s3cr3t@host.example/r.txt",
        "db_pw=s3cr3t dbpass=s3cr3t MY_PWORD=s3cr3t",
        "echo glpat-s3cr3tAAAAAAAAAAAAAA",
    ],
)
def test_a_line_loses_its_secret(line: str) -> None:
    hidden = hide_in_text(line)
    assert "s3cr3t" not in hidden
    assert hide_in_text(hidden) == hidden


@pytest.mark.parametrize(
    "line",
    [
        "pip install torch==2.4.0 tokenizers==0.21 keyring>=25 --index-url https://download.pytorch.org/whl/cu121",
        "apex @ git+https://github.com/NVIDIA/apex@24.04#egg=apex",
        "root@gpu1: Permission denied (publickey,password).",
        "FROM nvidia/cuda:12.4.1@sha256:0123 ubuntu:22.04@sha256:0123",
        "Host key verification failed.",
        "http://host:8080 refused me@corp.example, and http://host:$PORT/a too",
        "git+https://github.com/NVIDIA/apex@release/1.2 docker://ubuntu:latest",
        "bypass=1 OLDPWD=/root ['tool', '--token', '--verbose']",
        "KeyError: 'bf16'",
        "max_tokens=5 tokenizer=bert hf_transfer",
    ],
)
def test_a_line_without_a_secret_stays_whole(line: str) -> None:
    assert hide_in_text(line) == line


@pytest.mark.parametrize(
    "unit", ["a", "a=", "://", "-", "key ", "'", "hf_", "login ", "a.", "-u ", "eyJ", "http://a:b ", ";a", "=//"]
)
def test_a_long_line_is_read_to_its_end(unit: str) -> None:
    assert hide_in_text(unit * 20_000 + " https://me:s3cr3t@host").endswith("***@host")


def test_a_programs_output_is_hidden_before_it_is_cut() -> None:
    assert "s3cr3t" not in error_tail(f"ERROR: no https://me:{'s3cr3t' * 100}@host.example/simple")


def test_a_default_that_is_a_secret_is_not_listed():
    assert "s3cr3t" not in repr(settings_in(make_dataclass("Settings", [("api_token", str, "s3cr3t")])))


def test_settings_lose_their_secrets_at_any_depth():
    settings = {"api_token": "s3cr3t", "db": {"passwords": ["other"], "url": "ftp://me:x@host"}, "key": "", "tokens": 5}
    shown = {"api_token": "***", "db": {"passwords": ["***"], "url": "ftp://***@host"}, "key": "", "tokens": 5}
    assert hide_in_data(settings) == shown
    assert hide_secrets_of(settings, "s3cr3t and other were refused") == "*** and *** were refused"
