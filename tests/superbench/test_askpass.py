"""Which of ssh's prompts get the password. test_run.py logs in to a real sshd."""

import subprocess

import pytest

from nodeproof.superbench.remote.hosts import _ASKPASS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("me@gpu1's password: ", "password"),
        ("(me@gpu1) Password: ", "password"),
        ("Enter passphrase for key '/k': ", "passphrase"),
        ("Are you sure you want to continue connecting (yes/no/[fingerprint])? ", "no"),
        ("me@jump's password: ", ""),
        ("me@gpu10's password: ", ""),
        ("(me@jump) me@gpu1's password: ", ""),
        ("(me@jump) Enter passphrase for key '/k': ", ""),
        ("Password: ", ""),
    ],
)
def test_only_the_target_gets_the_password(prompt, answer):
    variables = {"TARGET": "me@gpu1", "PASSWORD": "password", "PASSPHRASE": "passphrase"}
    environment = {"PATH": "/usr/bin:/bin"} | {f"NODEPROOF_SB_{name}": value for name, value in variables.items()}
    # The outer shell stands for ssh, whose command line the helper reads.
    command = ["sh", "-c", 'sh -c "$0" askpass "$1"; true', _ASKPASS, prompt]
    assert subprocess.run(command, env=environment, capture_output=True, text=True).stdout.strip() == answer
