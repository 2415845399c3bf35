"""Runs a team's code so that it changes no real file, reaches no server and leaves nothing behind.

`process.Sandbox` starts a `supervisor` process, which starts the code. Two layers do the work:

- `landlock` and `namespaces` make the kernel refuse every write outside a few scratch folders.
- `syscall_filter` sends the code's system calls on paths and sockets to the supervisor. The
  `*_calls` modules answer them from a copy-on-write `view` of the files, so the code's writes
  succeed and never run into the first layer.

Neither overlayfs nor bubblewrap would do. Both need namespaces, which Docker and Ubuntu 24.04
forbid, and without root overlayfs cannot rename a folder or copy another group's file.
"""
