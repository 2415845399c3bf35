"""What a sandbox starts ends with it, and what it prints takes no room."""

import pytest

from tests.support.product import running_with
from torchtrend.sandbox import landlock
from torchtrend.sandbox.output import TAIL_BYTES


def test_a_daemon_ends_though_it_has_dropped_its_variables(shell, tmp_path):
    result = shell.run(f"(env -i setsid sh -c 'sleep 600; : {tmp_path}' &); sleep 0.05")
    assert result.status == 0 and not running_with(str(tmp_path))


def test_only_the_end_of_the_output_is_kept(docker_shell):
    result = docker_shell.run("head -c 50000000 /dev/zero; stat -L -c %s /dev/stdout")
    assert len(result.output) == TAIL_BYTES and result.output.endswith("\x000\n")


def test_a_script_cannot_kill_what_it_did_not_start(docker_shell):
    if landlock.version() < landlock.FIRST_VERSION_WITH_SCOPES:
        pytest.skip("needs Linux 6.12")
    result = docker_shell.run("sleep 9 & kill $!; kill $PPID")
    assert result.status == 1 and result.output.count("not permitted") == 1


def test_calls_take_effect_once_while_the_command_is_stopped_and_resumed(docker_shell):
    result = docker_shell.run("""
        $PYTHON -c 'import os
        for _ in range(300):
            os.mkdir("a"); os.chdir("a"); open("f", "x"); os.rename("f", "../f")
            os.chdir(".."); os.rmdir("a"); assert os.listdir() == ["f"]; os.unlink("f")' &
        while kill -STOP $! && kill -CONT $!; do read -t 0.001 <> <(:) || true; done 2> /dev/null
        wait $!
    """)
    assert (result.status, result.output) == (0, "")


def test_a_parent_does_not_hear_that_its_child_is_stopped(docker_shell):
    result = docker_shell.python("""
        import os, signal, subprocess
        signal.signal(signal.SIGCHLD, lambda *_: print("heard"))
        child = subprocess.Popen(["sleep", "9"])
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        print("stopped")
    """)
    assert result.output == "stopped\n"


def test_a_signal_handler_does_not_spoil_a_call_that_is_made_again(docker_shell):
    result = docker_shell.python("""
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.siginterrupt(signal.SIGALRM, False)
        os.mkdir("new")
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        for _ in range(1000): os.chdir("new"); os.chdir("..")
        signal.setitimer(signal.ITIMER_REAL, 0)
    """)
    assert (result.status, result.output) == (0, "")
