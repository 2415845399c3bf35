from tests.support.mail import Inbox
from tests.support.services import free_port


def lines(done):
    return {line.split()[1]: line for line in done.stdout.splitlines()}


def test_a_sound_set_up_passes(product, postgres_url, redis_url):
    with Inbox().open() as inbox:
        given = {"DATABASE_URL": postgres_url, "BROKER_URL": redis_url, "SMTP_URL": inbox.url}
        product.variables |= {f"TORCHTREND_{name}": value for name, value in given.items()}
        checks = lines(product.run("doctor"))
    assert all(checks[name].startswith("ok") for name in ("database", "broker", "index", "mail"))
    assert "torch 2.10.0" in checks["index"] and not checks["gpu"].startswith("FAIL")


def test_each_fault_is_told_with_its_setting_and_without_its_password(product):
    down = f"me:hunter2-hunter2@127.0.0.1:{free_port()}"
    (product.folder / "file").touch()
    faults = {
        "database": ("DATABASE_URL", f"postgresql://{down}/name"),
        "broker": ("BROKER_URL", f"redis://{down}"),
        "index": ("INDEX_URL", f"http://{down}/simple"),
        "disk": ("ENVS", str(product.folder / "file" / "envs")),
        "mail": ("SMTP_URL", f"smtp://{down}"),
    }
    product.variables |= {f"TORCHTREND_{name}": value for name, value in faults.values()}
    done = product.run("doctor")
    assert done.returncode == 1 and "hunter2" not in done.stdout
    for part, (setting, _) in faults.items():
        assert lines(done)[part].startswith("FAIL") and f"TORCHTREND_{setting}" in lines(done)[part]
