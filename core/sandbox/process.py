"""`Sandbox`, by which the rest of torchtrend runs a confined command."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from torchtrend.errors import TorchtrendError
from torchtrend.sandbox import offline
from torchtrend.sandbox.output import OutputTail
from torchtrend.sandbox.plan import SHARED_MEMORY, Plan, Protection, Refusal, ReusableFile, Setup
from torchtrend.scratch import Scratch
from torchtrend.settings import Settings

# Skipping `site` and the imports of torchtrend/__init__.py halves the supervisor's start-up time.
SUPERVISOR_CODE = f"""
import sys, types
sys.modules["torchtrend"] = package = types.ModuleType("torchtrend")
package.__path__ = [{str(Path(__file__).parents[1])!r}]
from {__package__} import supervisor
supervisor.main()
"""
SUPERVISOR_COMMAND = [sys.executable, "-I", "-S", "-X", "utf8", "-c", SUPERVISOR_CODE]
MAX_REFUSALS = 100  # bounds the memory that a command can cost by retrying
UNPROTECTED_MESSAGE = (
    "This kernel cannot keep your code from changing your files: {}. That takes Linux 5.14 or "
    "later, with Landlock or with namespaces, and libseccomp. To run the code anyway, on the real "
    "files and with the network, pass --unconfined or set TORCHTREND_UNCONFINED=1."
)


class UnprotectedError(TorchtrendError):
    """The kernel cannot confine a command."""


class Sandbox:
    """A scratch folder in which one command can be started. Closing it ends all its processes."""

    _namespaces_refused = False  # once the host has refused them, no sandbox asks again

    def __init__(self, settings: Settings) -> None:
        self.pid = self.supervisor_pid = 0
        self.protection: Protection | None = None
        self.exit: tuple[int, float] | None = None  # its status, and the monotonic time
        self.reusable: list[ReusableFile] = []  # filled by `end`
        self._refusals: dict[Refusal, None] = {}  # an ordered set
        self._settings, self._resources = settings, ExitStack()
        self._scratch = self._resources.enter_context(Scratch())
        self.folder = self._scratch.folder
        self.output = self._resources.enter_context(closing(OutputTail()))
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._report_pipe, self._partial_line = -1, b""

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *exception: object) -> None:
        with self._resources:
            self.end()

    def start(self, plan: Plan) -> None:
        """Start the command. It stays stopped until it gets SIGCONT."""
        confined, scratches, shared_memory = not self._settings.unconfined, [self._scratch], None
        if confined and not plan.network:
            (hosts := self.folder / "hosts").write_bytes(offline.hosts_file_content())
            plan = plan._replace(replaced=[*plan.replaced, (str(offline.HOSTS_FILE), str(hosts))])
        if confined and os.access(SHARED_MEMORY, os.W_OK):
            scratches.append(self._resources.enter_context(Scratch(Path(SHARED_MEMORY))))
            shared_memory = str(scratches[-1].folder)
        setup = Setup(str(self.folder), shared_memory, confined, namespaces=False)
        if confined and self._settings.overlay and not Sandbox._namespaces_refused:
            with suppress(UnprotectedError):
                return self._start_supervisor(plan, setup._replace(namespaces=True), scratches)
            Sandbox._namespaces_refused = True
            self.end()
        return self._start_supervisor(plan, setup, scratches)

    def take_refusals(self) -> list[Refusal]:
        """Return what has been refused since the last call of this method."""
        refusals, self._refusals = list(self._refusals), {}
        return refusals

    def fileno(self) -> int:
        """Return a descriptor that becomes readable when `read_reports` has work to do."""
        return self._report_pipe

    def read_reports(self) -> None:
        """Apply the reports that the supervisor has sent so far, without waiting for more."""
        while self._poll_reports(milliseconds=0):
            if not self._receive():
                raise TorchtrendError(f"The sandbox's supervisor ended. {self._last_output_line()}")

    def run(self) -> int:
        """Let the command run to its end, and return its exit status."""
        os.kill(self.pid, signal.SIGCONT)
        while self.exit is None:
            self._poll_reports(milliseconds=None)
            self.read_reports()
        return self.exit[0]

    def end(self) -> None:
        """End the command and all that it has started. Its files stay until the sandbox closes."""
        if self._supervisor is None:
            return
        supervisor, self._supervisor = self._supervisor, None
        with supervisor, os.fdopen(self._report_pipe, "rb"):
            assert supervisor.stdin is not None
            with suppress(BrokenPipeError):
                supervisor.stdin.close()
            with suppress(UnprotectedError):
                while self._receive():
                    pass

    def _start_supervisor(self, plan: Plan, setup: Setup, scratches: list[Scratch]) -> None:
        self._report_pipe, write_end = os.pipe()
        inherited = [write_end, *(scratch.lease for scratch in scratches)]
        with os.fdopen(write_end, "wb"):
            self._supervisor = subprocess.Popen(
                [*SUPERVISOR_COMMAND, *map(str, inherited)],
                stdin=subprocess.PIPE,
                stdout=self.output.writer,
                stderr=self.output.writer,
                pass_fds=inherited,
                start_new_session=True,  # it must survive a signal to our group, to clean up
            )
        self.supervisor_pid, self.exit = self._supervisor.pid, None
        assert self._supervisor.stdin is not None
        with suppress(BrokenPipeError):
            request = {"plan": plan._asdict(), "setup": setup._asdict()}
            self._supervisor.stdin.write(json.dumps(request).encode() + b"\n")
            self._supervisor.stdin.flush()
        while not self.pid:
            if self.exit or not self._receive():
                raise TorchtrendError(
                    f"The sandbox could not be started. {self._last_output_line()}"
                )

    def _poll_reports(self, milliseconds: int | None) -> bool:
        poll = select.poll()  # `select` cannot take the high descriptors of a busy server
        poll.register(self._report_pipe, select.POLLIN)
        return bool(poll.poll(milliseconds))

    def _receive(self) -> bool:
        """Wait for reports and apply them. Return False if the supervisor has ended."""
        received = os.read(self._report_pipe, 2**20)
        *lines, self._partial_line = (self._partial_line + received).split(b"\n")
        for line in lines:
            self._apply_report(*json.loads(line).popitem())
        return bool(received)

    def _apply_report(self, kind: str, report: Any) -> None:
        match kind:
            case "unavailable":
                raise UnprotectedError(UNPROTECTED_MESSAGE.format(report))
            case "protection":
                self.protection = Protection(*report)
            case "started":
                self.pid = report
            case "refused" if len(self._refusals) < MAX_REFUSALS:
                self._refusals[Refusal(*report)] = None
            case "exited":
                self.exit = report[0], report[1]
            case "reusable":
                self.reusable = [ReusableFile(*fields) for fields in report]

    def _last_output_line(self) -> str:
        return self.output.read().decode(errors="replace").strip().rpartition("\n")[2]


def protection(settings: Settings) -> Protection | None:
    """Return how this host confines a command, or None if confinement is switched off."""
    with Sandbox(settings) as sandbox:
        sandbox.start(Plan(["true"], {}))
        return sandbox.protection
