"""What counts as a secret. Every value here is made up."""

import json
import shlex
import sys

import pytest

from tests.support.projects import write_project
from torchtrend import secrets
from torchtrend.catalog.programs import program_case
from torchtrend.projects.project import ProgramTable, read_project
from torchtrend.secrets import Secrets

TOKEN = "made-up-Zq7Rk2Vx9Lm4Tb8Nc3"


def masked(command):
    words = shlex.split(command)
    return secrets.in_command(words).mask_command(words)


@pytest.mark.parametrize(
    "command",
    [
        "train --token VALUE --epochs 3",
        "train --api-key=VALUE",
        "train -password VALUE",
        "train --hf_token VALUE",
        "train --key VALUE",
        "train --clientSecret VALUE",
        "train wandb.key=VALUE +db.password=VALUE",
        "env GH_PAT=VALUE train",
        "env db_pass=VALUE train",
        "env PGPASSWORD=VALUE train",
        "env dbpass=VALUE train",
        "env DB_PASS_PROD=VALUE train",
        "train --creds VALUE",
        "train --header 'X-Api-Key: VALUE'",
        "train --header 'Authorization: token VALUE'",
        "train --index https://ann@team.example:VALUE@host/simple",
        "env HF_TOKEN_READ=VALUE train",
        "train --model_args pretrained=gpt2,token=VALUE,dtype=half",
        """train --config '{"api_key": "VALUE", "lr": "0.1"}'""",
        "sh -c 'cd src && TOKEN=VALUE python train.py'",
        "sh -c 'python train.py --token VALUE; echo done'",
        """sh -c 'bash -c "train --password VALUE"'""",
        """python -c 'login(token="VALUE")'""",
        "train --db postgres://me:VALUE@host/db",
        "train --db=me:VALUE@host:5432",
        "train --code git+https://VALUE@host/repo@main",
        "train --data 'https://host/set.tar?sig=VALUE&part=1'",
    ],
)
def test_a_secret_in_a_command_is_masked_and_the_rest_stays(command):
    assert masked(command.replace("VALUE", "abc")) == command.replace("VALUE", "***")


@pytest.mark.parametrize(
    "command",
    [
        "train --max-tokens 512 --max_new_token 2048 --tokenizer gpt2 --token-dropout 0.1",
        "train --pad-token '<pad>' --eos_token END --token-pooling mean --keys loss",
        "train --sort-key loss --text_key sentence --key-dim 1024 model.key=encoder",
        "train --use-auth-token data.csv --two-pass input --passes 1000 --bypass cache",
        "train --token-file secrets/hf.txt --key ./id_rsa --token --fast",
        "env TOKENIZERS_PARALLELISM=false OMP_NUM_THREADS=4 PATH=/usr/bin train",
        "sh -c 'train --token $HF_TOKEN --db pg://me:${DB_PASS}@host'",
        "python -c 'token=torch.ones(3); sorted(token, key=float)'",
        "train ssh://git@host/repo git+https://host:8443/repo@main hf://datasets/a/b@v1",
        "train docker://torch:2.8@sha256:0123",
        "train git+ssh://git@host:team/repo@main ssh://ann@host:22/repo@main",
        "train --obs-key state --eot_token 50256 --header 'Accept: text/plain'",
        "python make_secret.py train SOLVER.MAX_ITER 90000",
    ],
)
def test_an_ordinary_command_stays_as_it_is(command):
    assert masked(command) == command


def test_a_secret_is_masked_after_a_name_without_dashes():
    assert masked(f"train --opts WANDB.API_KEY {TOKEN}") == "train --opts WANDB.API_KEY ***"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("GET redis://:p@ss/word@host/0 failed", "GET redis://:***@host/0 failed"),
        ("'pkg@git+https://me:pw@host/repo@v1'", "'pkg@git+https://me:***@host/repo@v1'"),
        (f"https://{'a1' * 20}:x-oauth-basic@host", "https://***:***@host"),
        (f"Invalid token hf_{'aB' * 17}.", "Invalid token ***."),
        (f"ghp_{'a1' * 18} sk-proj-{'a1' * 20} AKIA{'A1' * 8}", "*** *** ***"),
        (f"Authorization: Bearer {TOKEN}", "Authorization: Bearer ***"),
        ("hf_hub_download(key=name, token=token)", "hf_hub_download(key=name, token=token)"),
    ],
)
def test_what_has_a_secrets_shape_is_masked_in_any_text(text, shown):
    assert secrets.mask(text) == shown


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("anything", TOKEN, True),
        ("PHRASE", "open sesame", True),
        ("OMP_NUM_THREADS", "4", False),
        ("CUDA_VISIBLE_DEVICES", "0,1,2", False),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("PATH", "/usr/bin:/bin", False),
        ("DATA", "/usr/share", False),
    ],
)
def test_a_value_that_is_passed_on_is_a_secret_unless_it_is_plainly_a_setting(
    monkeypatch, name, value, is_secret
):
    monkeypatch.setenv(name, value)
    assert secrets.in_passed_variables([name]).mask(value) == ("***" if is_secret else value)


def test_a_process_knows_the_secrets_of_its_variables_and_its_command_line(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "first-made-up")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:second-made-up@proxy")
    monkeypatch.setenv("PLAIN", "third-made-up")
    monkeypatch.setenv("UNUSED", "ordinary-value")
    monkeypatch.setattr(sys, "argv", ["compare", "--env=b:PLAIN", "--env", "a:my_key=fourth"])
    said = "first-made-up second-made-up third-made-up fourth ordinary-value"
    assert secrets.of_this_process().mask(said) == "*** *** *** *** ordinary-value"


def test_a_short_secret_is_masked_only_as_a_word_of_its_own():
    assert Secrets(["abc"]).mask("token='abc' abcdef") == "token='***' abcdef"


def test_a_secret_is_masked_however_it_is_quoted():
    value = 'a "made" up\\välue/1'
    said = f"{value!r} {json.dumps(value)} a%20%22made%22%20up%5Cv%C3%A4lue%2F1"
    assert Secrets([value]).mask(said) == "'***' \"***\" ***"
    words = ["train", "--password", "it's made up"]
    assert secrets.in_command(words).mask_command(words) == "train --password '***'"


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        (f"{TOKEN[-5:]} was refused\n", "*** was refused\n"),
        (f"logging in with {TOKEN[:9]}", "logging in with ***"),
        (f"assert '{TOKEN[:12]}...{TOKEN[-6:]}' == ''", "assert '***...***' == ''"),
        (f"| {TOKEN[8:17]} |\n| {TOKEN[17:]} |", "| *** |\n| *** |"),
        ("Loading... it made it", "Loading... it made it"),
    ],
)
def test_a_secret_that_was_cut_does_not_leak_in_part(output, shown):
    assert Secrets([TOKEN]).mask_output(output) == shown


def test_tests_that_differ_only_in_a_secret_stay_apart():
    test_ids = ["t.py::test[first]", "t.py::test[second]", "first.py::test"]
    names = Secrets(["first", "second"]).mask_test_ids(test_ids)
    assert list(names) == ["t.py::test[***]", "t.py::test[***] (2)", "first.py::test"]
    assert list(names.values()) == test_ids


def revision(tmp_path, command):
    project = read_project(write_project(tmp_path / "acme", {"train.py": ""}))
    return program_case("train", ProgramTable(command=command), project).revision


def test_a_new_token_starts_no_new_series(tmp_path):
    command = "TOKEN={0} python train.py --api-key {0}"
    assert revision(tmp_path, command.format("old")) == revision(tmp_path, command.format("new"))


def test_a_program_with_no_secret_has_the_revision_that_it_was_released_with(tmp_path):
    command = "TOKENIZERS_PARALLELISM=false python train.py --max-tokens 512 --tokenizer gpt2"
    assert revision(tmp_path, command) == "a7d8f84f5921"
