"""The compose file is validated by Compose, and its services' commands run without containers."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
import requests
import yaml

from tests.support.services import free_port, program, wait_for

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PASSWORDS = {"POSTGRES_PASSWORD": "postgres-secret", "REDIS_PASSWORD": "redis-secret"}


def config(**variables):
    plugin = shutil.which("docker") and not subprocess.call(["docker", "compose", "version"])
    command = ["docker", "compose"] if plugin else [program("docker-compose")]
    variables["PATH"] = os.environ["PATH"]
    with tempfile.NamedTemporaryFile() as empty:  # in place of a developer's own .env
        command += ["--env-file", empty.name, "--profile", "gpu", "--profile", "mail", "config"]
        return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = config(**PASSWORDS)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["services"]


def test_it_has_no_default_password_and_publishes_on_loopback_only(services):
    assert "set it in .env" in config().stderr
    assert all("healthcheck" in service for service in services.values())
    assert all("127.0.0.1" in str(p) for one in services.values() for p in one.get("ports", []))
    (card,) = services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert (card["capabilities"], services["gpu-worker"]["profiles"]) == (["gpu"], ["gpu"])
    assert "\nUSER torchtrend\n" in (ROOT / "Dockerfile").read_text()


def test_workers_get_the_hubs_token_the_proxies_a_cache_for_models_and_git(services):
    given = {"HF_TOKEN": "hf_secret", "https_proxy": "http://proxy.example:3128"}
    done = config(**PASSWORDS, **given, GPU="0,1", MODEL_CACHE="/srv/models")
    chosen = yaml.safe_load(done.stdout)["services"]
    for name in ("worker", "gpu-worker"):
        assert given.items() <= chosen[name]["environment"].items()
        assert services[name]["environment"].get("HF_TOKEN") is None
        assert any("/srv/models" in str(volume) for volume in chosen[name]["volumes"])
    assert "HF_TOKEN" not in chosen["server"]["environment"]
    assert "0,1" in str(chosen["gpu-worker"]["deploy"])
    assert re.search(r"apt-get install .* git ", (ROOT / "Dockerfile").read_text())


def test_no_two_services_build_one_tag(services):
    tags = [service["image"] for service in services.values() if "build" in service]
    assert len(set(tags)) == len(tags) == 3


@pytest.mark.thorough
def test_each_services_command_and_health_check_work(services, product, postgres):
    ports = {"5432": postgres.rpartition(":")[2], "6379": free_port(), "8000": free_port()}

    def here(text):
        """Only hosts and ports differ from a container's."""
        text = re.sub(r"(?<=@)(postgres|redis)(?=:)", "127.0.0.1", text.replace("$$", "$"))
        return re.sub(r"\b(5432|6379|8000)\b", lambda port: str(ports[port[0]]), text)

    def variables(name):
        tools = Path(sys.executable).parent, Path(program("pg_isready")).parent
        path = os.pathsep.join([*map(str, tools), os.environ["PATH"]])
        own = {key: here(value) for key, value in services[name]["environment"].items() if value}
        return product.environment() | own | {"PATH": path, "HOME": str(product.folder)}

    def command(name):
        entry = ["torchtrend"] * ("build" in services[name])
        return entry + [here(word) for word in services[name]["command"]]

    def healthy(name):
        how, *words = map(here, services[name]["healthcheck"]["test"])
        words = ["sh", "-c", *words] if how == "CMD-SHELL" else words
        return not subprocess.run(words, env=variables(name), capture_output=True).returncode

    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
        connection.execute("CREATE USER torchtrend")
        connection.execute("CREATE DATABASE torchtrend OWNER torchtrend")
    log = product.folder / "services.log"
    with ExitStack() as stack:
        output = dict.fromkeys(["stdout", "stderr"], stack.enter_context(log.open("a")))
        assert not healthy("worker")
        for name in ("redis", "server", "worker"):
            process = subprocess.Popen(
                command(name), env=variables(name), cwd=product.folder, **output
            )
            stack.callback(stack.enter_context(process).terminate)
        for name in ("postgres", "redis", "server", "worker"):
            wait_for(lambda name=name: healthy(name))
        runs = here("http://127.0.0.1:8000/api/v1/runs")
        body = {"builds": ["2.8.0", "2.9.0"], "workloads": "known_sinh"}
        assert requests.post(runs, json=body, timeout=60).status_code == 401
        assert requests.get(runs, timeout=60).status_code == 401
        create = ["torchtrend", "token", "create", "ci"]
        token = subprocess.check_output(create, env=variables("server"), text=True).strip()
        headers = {"Authorization": f"Bearer {token}"}
        requests.post(runs, json=body, headers=headers, timeout=60)
        wait_for(
            lambda: requests.get(f"{runs}/1", headers=headers, timeout=60).json()["comparisons"]
        )
    no_card = variables("gpu-worker") | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command("gpu-worker"), env=no_card, capture_output=True, text=True)
    assert done.returncode == 3 and "GPU" in done.stderr
    assert "Run 1, job 1: Attempt 1" in log.read_text() and "-secret" not in log.read_text()
