"""A sandbox's files behave as real ones do, and no real one changes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.projects import commit, snapshot, write_project

RANDOM_CALLS = Path(__file__).with_name("random_calls.py")


def test_a_launch_script_works_and_changes_nothing(shell, tmp_path):
    files = {f"runs/old/{number}.pt": "weights" for number in range(1100)}
    commit(write_project(tmp_path / "project", {"log": "old"}), "main", {})
    write_project(tmp_path, {"data/labels": "cat", "elsewhere/last.pt": "old"})
    write_project(tmp_path / "project", files | {"keep/a": "a", "tool": "#!/bin/sh\necho $1"})
    (tmp_path / "project/shared").symlink_to(tmp_path / "elsewhere")
    before = snapshot(shell.host.give(tmp_path))
    result = shell.run(f"""
        touch runs/old/new.pt; ls runs/old | wc -l
        rm -rf runs/*; ls -A runs
        echo new > log; echo more >> {tmp_path}/project/log; cat log ../data/labels; echo
        echo new > shared/last.pt; cat {tmp_path}/elsewhere/last.pt
        mv keep kept; mkdir keep; cp -a kept/a keep/b; ln keep/b keep/c; ls keep kept | xargs
        chmod +x tool; ./tool runs
        touch -d 2001-02-03 ../data/labels; date -r ../data/labels +%F
        mkdir -p ~/.cache/hub out/deep; cd out/deep
        cat ../../../data/labels; echo; pwd -P; cd ../..
        git tag v1; git tag
        tar cf - kept | tar xf - -C out; sed -i s/a/b/ out/kept/a; cat out/kept/a; echo
        mkfifo pipe; echo through > pipe & cat pipe
        echo seen > /dev/stderr; echo unseen > /dev/null
    """)
    assert (result.status, result.refusals) == (0, []), result.output
    assert result.output.split("\n") == [
        *("1101", "new", "more", "cat", "new", "keep: b c kept: a", "runs", "2001-02-03", "cat"),
        *(f"{tmp_path}/project/out/deep", "v1", "b", "through", "seen", ""),
    ]
    assert snapshot(tmp_path) == before


def test_system_folders_and_shared_memory_are_covered_too(shell):
    with tempfile.NamedTemporaryFile("w+", dir="/dev/shm") as data:
        print("dataset", file=data, flush=True)
        name = f"{Path(data.name).name}-new"
        new = [f"{folder}/{name}" for folder in ("/usr/local", "/usr/src", "/run", "/dev/shm")]
        result = shell.run(
            f"for f in {' '.join(new)}; do echo x > $f; cat $f; done; rm {data.name}"
        )
        assert (result.status, result.output) == (0, "x\n" * 4)
        assert Path(data.name).read_text() == "dataset\n" and not any(map(os.path.exists, new))


def test_the_kernel_refuses_a_write_that_passes_the_supervisor_by(shell, tmp_path):
    write_project(tmp_path, {"model.pt": "weights"})
    result = shell.python(f"""
        import os
        from torchtrend.sandbox.shortcut import DESCRIPTOR
        os.open("{tmp_path}/model.pt", os.O_WRONLY | os.O_TRUNC, dir_fd=DESCRIPTOR)
    """)
    assert "Permission denied" in result.output or "Read-only file system" in result.output
    assert (tmp_path / "model.pt").read_text() == "weights"


def test_an_open_file_keeps_its_real_mode_times_and_attributes(shell, tmp_path):
    before = snapshot(shell.host.give(write_project(tmp_path, {"model.pt": "weights"})))
    result = shell.python(f"""
        import contextlib, os
        file = os.open("{tmp_path}/model.pt", os.O_RDONLY)
        with contextlib.suppress(OSError): os.setxattr(file, "user.note", b"x")
        os.fchmod(file, 0o600); os.utime(file, (5, 5))
        open(f"/proc/self/fd/{{file}}", "a").write("!")
        print(open("{tmp_path}/model.pt").read(), oct(os.stat("{tmp_path}/model.pt").st_mode))
    """)
    assert result.output == "weights! 0o100600\n"
    assert snapshot(tmp_path).items() >= before.items() and not os.listxattr(tmp_path / "model.pt")


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="other processors lack the older calls")
def test_the_older_calls_act_on_the_copy(docker_shell, tmp_path):
    write_project(tmp_path / "project", {"real": "weights"})
    before = snapshot(docker_shell.host.give(tmp_path))
    result = docker_shell.python("""
        import ctypes, os, struct
        from torchtrend.sandbox import kernel, syscall_filter
        def call(name, *arguments):
            return kernel.call("syscall", syscall_filter.syscall_number(name), *arguments)
        def modified(name, path):
            status = ctypes.create_string_buffer(256)
            call(name, *([-100, path, 0, 0xFFF] if name == "statx" else [path]), status)
            return struct.unpack_from("qi", status, 112 if name == "statx" else 88)
        call("utime", b"real", struct.pack("2q", 1, 2))
        call("symlink", b"real", b"link")
        assert modified("stat", b"link") == (2, 0) != modified("lstat", b"link")
        call("utimes", b"real", struct.pack("4q", 1, 2, 3, 4))
        assert modified("statx", b"real") == (3, 4000)
        call("futimesat", -100, b"real", None)
        assert modified("stat", b"real")[0] > 10**9
        assert modified("stat", b".") == modified("statx", b".")
        call("chown", b"real", -1, -1); call("lchown", b"link", -1, -1)
        call("fchown", call("creat", b"new", 0o600), -1, -1)
        call("mknod", b"pipe", 0o10600, 0); call("truncate", b"real", 1)
        call("faccessat", -100, b"new", os.W_OK); call("renameat", -100, b"new", -100, b"newer")
        call("statfs", b"newer", ctypes.create_string_buffer(256))
        print(*sorted(os.listdir()), os.read(call("open", b"real", 0), 9))
    """)
    assert result.output == "link newer pipe real b'w'\n"
    assert snapshot(tmp_path).items() >= before.items()


def test_workers_share_memory_and_locks(shell):
    result = shell.python("""
        import multiprocessing, tempfile
        from multiprocessing import shared_memory
        block = shared_memory.SharedMemory(create=True, size=8)
        def fill(name): (opened := shared_memory.SharedMemory(name)).buf[0] = 7
        with multiprocessing.get_context("fork").Pool(1) as pool: pool.map(fill, [block.name])
        with tempfile.TemporaryFile(dir=".") as file: print(block.buf[0], file.write(b"ab"))
    """)
    assert result.output.startswith("7 2\n"), result.output


def test_a_module_and_an_interpreter_that_were_just_made_are_found(docker_shell):
    result = docker_shell.run("""
        $PYTHON -c 'import json; open("generated.py", "w").write("print(1)"); import generated'
        $PYTHON -m venv --without-pip v
        printf '#!%s\\nimport os, sys; print(os.path.basename(sys.prefix))' $PWD/v/bin/python > tool
        chmod +x tool; ./tool; ./tool
    """)
    assert result.output == "1\nv\nv\n"


def test_the_copy_of_a_sparse_file_is_sparse(docker_shell, tmp_path):
    with (tmp_path / "data.mdb").open("wb") as file:
        os.pwrite(file.fileno(), b"middle", 2**27)
        file.truncate(2**28)
    result = docker_shell.python("""
        import os
        status = os.fstat(file := os.open("../data.mdb", os.O_RDWR))
        print(os.pread(file, 6, 2**27), status.st_size == 2**28, status.st_blocks < 1000)
    """)
    assert result.output == "b'middle' True True\n"


def test_a_pipe_to_another_process_is_refused_and_reported(docker_shell, tmp_path):
    os.mkfifo(tmp_path / "jobs")
    result = docker_shell.run("echo start > ../jobs")
    assert result.status and result.refusals == [("file", f"write to {tmp_path}/jobs")]


def test_a_script_that_clears_the_temporary_folder_leaves_ours(docker_shell):
    result = docker_shell.python("""
        import os
        os.mkdir("new")
        os.chdir("new")
        scratch = os.readlink("/proc/self/cwd").partition("/files/")[0]
        print(os.path.basename(scratch) in os.listdir(os.path.dirname(scratch)))
    """)
    assert result.output == "False\n"


def test_random_calls_give_what_they_give_on_real_files(docker_shell, tmp_path):
    seeds = [str(seed) for seed in range(12)]
    for seed in seeds:
        names = ["a/a/a", "a/a/b/c", "a/b", "b/c/d", "b/d", "c"]
        project = write_project(tmp_path / seed / "project", dict.fromkeys(names, "real"))
        (project / "d").symlink_to("a/a")
    before = snapshot(docker_shell.host.give(tmp_path))
    result = docker_shell.run(f"$PYTHON {RANDOM_CALLS} {' '.join(seeds)} | md5sum")
    assert snapshot(tmp_path).items() >= before.items()
    real = subprocess.run(
        f"{sys.executable} {RANDOM_CALLS} {' '.join(seeds)} | md5sum",
        shell=True,
        env={"HOME": str(tmp_path), "PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert result.output == real.stdout and not real.stderr and snapshot(tmp_path) != before
