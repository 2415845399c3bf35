import os
import pwd

from torchtrend.worker.holders import PREFIX, Holder, announced, describe

USER, NOBODY = pwd.getpwuid(os.getuid()).pw_name, "another run"


def test_a_wait_names_whoever_is_in_the_way(tmp_path):
    with announced(tmp_path, Holder(41, 7, "train in torch 2.8.0", "GPU-a")):
        named = f"run 7 of {USER} (pid 41, measuring train in torch 2.8.0)"
        assert describe(tmp_path, None) == describe(tmp_path, "GPU-a") == named
        assert describe(tmp_path, "GPU-b") == NOBODY
    assert describe(tmp_path, None) == NOBODY


def test_a_note_drives_no_terminal_and_fills_no_screen(tmp_path):
    with announced(tmp_path, Holder(41, 7, "\x1b[2J\n::error::" + "x" * 900)):
        text = describe(tmp_path, None)
    assert "run 7" in text and text.isprintable() and len(text) < 200


def test_what_is_no_live_note_is_ignored(tmp_path):
    (stale := tmp_path / f"{PREFIX}killed").write_text('{"pid": 1, "run": 1, "subject": "x"}')
    (tmp_path / f"{PREFIX}broken").write_bytes(b"\xff[")
    (tmp_path / f"{PREFIX}link").symlink_to(stale)
    (tmp_path / f"{PREFIX}folder").mkdir()
    os.mkfifo(tmp_path / f"{PREFIX}pipe")
    assert describe(tmp_path, None) == NOBODY
    assert not stale.exists()
