"""A sandbox reaches its own servers, and with the network also those of the test."""

import errno
import socket
import threading
import time
import uuid
from contextlib import ExitStack

import pytest

CLIENT = """
import socket
for family, kind, address in {servers!r}:
    try:
        with socket.socket(family, kind) as client:
            client.sendto(b"x", address) if kind == socket.SOCK_DGRAM else client.connect(address)
        print("reached")
    except ConnectionRefusedError:
        print("refused")
"""


@pytest.fixture
def servers(tmp_path_factory, tmp_path, monkeypatch):
    """A listener of each kind. The path of the Unix socket is relative to the project."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    wanted = [
        (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        (socket.AF_UNIX, socket.SOCK_STREAM, "db.sock"),
        (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{uuid.uuid4()}"),
    ]
    with ExitStack() as held:
        listeners = [held.enter_context(socket.socket(family, kind)) for family, kind, _ in wanted]
        for listener, (_, kind, address) in zip(listeners, wanted, strict=True):
            listener.bind(address)
            listener.setblocking(False)
            if kind == socket.SOCK_STREAM:
                listener.listen()
        yield listeners


def client_of(servers):
    return CLIENT.format(servers=[(int(s.family), int(s.type), s.getsockname()) for s in servers])


def was_reached(server):
    try:
        server.recv(1) if server.type == socket.SOCK_DGRAM else server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def test_no_server_of_the_host_is_reached(shell, servers):
    result = shell.python(client_of(servers))
    assert result.output == "refused\n" * 4 and not any(map(was_reached, servers))
    assert [kind for kind, _ in result.refusals] == ["network"] * 4
    assert result.refusals[0].attempt == f"reach 127.0.0.1:{servers[0].getsockname()[1]}"


def test_with_the_network_each_is_reached(shell, servers):
    result = shell.python(client_of(servers), network=True)
    assert result.output == "reached\n" * 4 and all(map(was_reached, servers))


def test_its_own_processes_reach_each_other(shell):
    result = shell.python("""
        import os, socket, tempfile
        for family, address in [
            (socket.AF_INET, ("0.0.0.0", 0)),
            (socket.AF_INET, (socket.gethostname(), 0)),
            (socket.AF_UNIX, "ranks.sock"),
            (socket.AF_UNIX, f"\\0ranks-{os.getpid()}"),
        ]:
            server = socket.socket(family)
            server.bind(address)
            server.listen()
            if os.fork() == 0:
                client = socket.socket(family)
                client.connect(server.getsockname() if family == socket.AF_INET else address)
                client.sendmsg([b"hello"])
                os._exit(0)
            assert os.wait()[1] == 0
            print(server.accept()[0].recv(5).decode())
    """)
    assert (result.output, result.refusals) == ("hello\n" * 4, [])


def test_a_file_is_passed_between_ranks_as_nccl_does_it(shell):
    """It sends to an abstract name that fills the whole address (src/misc/ipcsocket.cc)."""
    result = shell.python("""
        import array, os, socket
        name = lambda rank: f"\\0tmp/nccl-socket-{rank}-{os.getpid():x}".ljust(108, "\\0")
        first, second = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2))
        first.bind(name(0)), second.bind(name(1))
        files = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [0]))]
        first.sendmsg([b"."], files, 0, name(1))
        print(len(socket.recv_fds(second, 1, 1)[1]))
    """)
    assert (result.output, result.refusals) == ("1\n", [])


def test_a_port_that_nobody_serves_is_not_blamed_on_the_sandbox(shell):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        result = shell.python(client_of([reserved]))
    assert (result.output, result.refusals) == ("refused\n", [])


def test_a_port_is_shut_again_once_a_server_of_the_host_has_taken_it(docker_shell, tmp_path):
    def take_over():
        with socket.socket() as client:
            while client.connect_ex(address):
                time.sleep(0.01)
            client.recv(1)  # it ends once the sandbox has closed its server
        listener.listen()
        (tmp_path / "taken").touch()

    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        address = listener.getsockname()
        threading.Thread(target=take_over, daemon=True).start()
        result = docker_shell.python(f"""
            import os, socket, time
            with socket.create_server({address}) as server:
                visitor, _ = server.accept()
                print(socket.socket().connect_ex({address}))
            visitor.close()
            while not os.path.exists({str(tmp_path / "taken")!r}): time.sleep(0.01)
            print(socket.socket().connect_ex({address}))
        """)
        assert result.output == f"0\n{errno.ECONNREFUSED}\n" and not was_reached(listener)
