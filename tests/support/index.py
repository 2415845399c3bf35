"""A package index on loopback, with tiny wheels that stand in for torch and its neighbours.

with serve_index() as index:
    index.add_torch("2.8.0")
    settings = index.settings(tmp_path)
"""

import base64
import hashlib
import io
import json
import sys
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging import tags
from packaging.version import Version

from torchtrend.settings import Settings

HOST_PYTHON = f"3.{sys.version_info.minor}"
JSON = "application/vnd.pypi.simple.v1+json"

TORCH_SOURCE = """\
from types import SimpleNamespace

__version__ = {version!r}
version = SimpleNamespace(git_version={git!r}, cuda="12.6")
__config__ = SimpleNamespace(show=lambda: '''PyTorch built with:
  - Intel(R) oneAPI Math Kernel Library Version 2024.2-Product Build 20240605 for Intel(R) 64
  - Intel(R) MKL-DNN v3.7.1 (Git Hash 8d263e693366ef8db40acc569cc7d8edf644556d)
  - Build settings: BLAS_INFO=mkl, CUDA_VERSION=12.6, CUDNN_VERSION=9.5.1, USE_CUDA=ON
''')
"""


@dataclass
class Wheel:
    folder: str  # "simple", "whl/cpu", "whl/nightly/cpu"
    project: str
    filename: str
    content: bytes
    uploaded: str
    yanked: bool
    claimed_bytes: int | None


def make_wheel(name, version, tag, requires, files):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"]
    metadata += [f"Requires-Dist: {requirement}\n" for requirement in requires]
    files = {
        **files,
        f"{stem}.dist-info/METADATA": "".join(metadata),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{stem}-{tag}.whl", content.getvalue()


def tag_for(python):
    """The tag of a wheel for this platform and one Python, such as "3.9"."""
    abi = "cp" + python.replace(".", "")
    return f"{abi}-{abi}-{next(iter(tags.platform_tags()))}"


class FakeIndex:
    """`login` is a user and a password. Upload dates and sizes exist in the JSON form only."""

    def __init__(self, port, login, dates, form):
        self.port, self.login, self.dates, self.form = port, login, dates, form
        self.wheels = []
        self.requests = []  # the paths asked for
        self.status = None  # set it to answer everything with that error
        self.before_download = lambda filename: None  # may block, to hold an installer
        self.add("numpy", "1.26.4", uploaded="2024-02-05")
        self.add("numpy", "2.3.0", uploaded="2025-06-07")
        self.add("setuptools", "59.5.0", uploaded="2021-12-05")
        self.add("setuptools", "69.0.2", uploaded="2023-11-21")
        self.add("setuptools", "69.5.1", uploaded="2024-04-13")
        self.add("setuptools", "80.9.0", uploaded="2025-05-27")

    def add(
        self,
        name,
        version,
        *,
        requires=(),
        files=None,
        tag="py3-none-any",
        folder="simple",
        uploaded="2025-08-06",
        yanked=False,
        claimed_bytes=None,
    ):
        module = {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"}
        filename, content = make_wheel(name, version, tag, requires, module | (files or {}))
        self.wheels.append(Wheel(folder, name, filename, content, uploaded, yanked, claimed_bytes))

    def add_sources(self, name, version, backend):
        """Add a release that has no wheel, with the code of its own build backend."""
        system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w:gz") as archive:
            for path, text in ("pyproject.toml", system), ("backend.py", backend):
                entry = tarfile.TarInfo(f"{name}-{version}/{path}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        filename = f"{name.replace('-', '_')}-{version}.tar.gz"
        self.wheels.append(
            Wheel("simple", name, filename, content.getvalue(), "2025-08-06", False, None)
        )

    def add_torch(self, *versions, source=None, ballast_bytes=0, **options):
        """A variant or a nightly goes where PyTorch's index has it."""
        for version in versions:
            parsed = Version(version)
            folder = "whl/nightly" if parsed.is_devrelease else "whl"
            git = hashlib.sha1(version.encode()).hexdigest()
            files = {
                "torch/__init__.py": source or TORCH_SOURCE.format(version=version, git=git),
                "torch/ballast.bin": "x" * ballast_bytes,
            }
            where = {"folder": f"{folder}/{parsed.local}" if parsed.local else "simple"}
            self.add("torch", version, files=files, **where | options)

    def url(self, folder="simple"):
        login = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        return f"http://{login}127.0.0.1:{self.port}/{folder}"

    def variables(self, folder):
        """For a torchtrend process that keeps everything under `folder` and asks only us."""
        return {
            "TORCHTREND_HOME": str(folder / "home"),
            "TORCHTREND_ENVS": str(folder / "envs"),
            "TORCHTREND_INDEX_URL": self.url(),
            "TORCHTREND_TORCH_INDEX_URL": self.url("whl"),
            "UV_PYTHON_DOWNLOADS": "never",
        }

    def settings(self, folder, **others):
        urls = {"index_url": self.url(), "torch_index_url": self.url("whl")}
        return Settings(**{"home": folder / "home", "envs": folder / "envs", **urls, **others})

    def answer(self, path, authorization):
        """Status, content type and body."""
        self.requests.append(path)
        if self.status:
            return self.status, "text/plain", b""
        if self.login:
            expected = "Basic " + base64.b64encode(":".join(self.login).encode()).decode()
            if authorization != expected:
                return 401, "text/plain", b""
        for wheel in self.wheels:
            if path == f"/{wheel.folder}/files/{wheel.filename}":
                self.before_download(wheel.filename)
                return 200, "application/octet-stream", wheel.content
            if path.rstrip("/") == f"/{wheel.folder}":  # a page for --find-links
                listed = [other for other in self.wheels if other.folder == wheel.folder]
                return 200, "text/html", "\n".join(map(self._anchor, listed)).encode()
        folder, _, project = path.strip("/").rpartition("/")
        # As on PyTorch's index, a folder lists the wheels of the variants directly below it too.
        wheels = [
            wheel
            for wheel in self.wheels
            if wheel.project == project
            and folder in (wheel.folder, wheel.folder.rpartition("/")[0])
        ]
        if not wheels:
            return 404, "text/plain", b""
        if self.form == "html":
            return 200, "text/html", "\n".join(map(self._anchor, wheels)).encode()
        files = list(map(self._entry, wheels))
        page = {"meta": {"api-version": "1.0"}, "name": project, "files": files}
        return 200, JSON, json.dumps(page).encode()

    def _entry(self, wheel):
        entry = {
            "filename": wheel.filename,
            "url": f"/{wheel.folder}/files/{quote(wheel.filename)}",
            "hashes": {"sha256": hashlib.sha256(wheel.content).hexdigest()},
            "size": wheel.claimed_bytes or len(wheel.content),
            "yanked": wheel.yanked,
        }
        return entry | ({"upload-time": f"{wheel.uploaded}T12:00:00Z"} if self.dates else {})

    def _anchor(self, wheel):
        entry = self._entry(wheel)
        address = f"{entry['url']}#sha256={entry['hashes']['sha256']}"
        return f'<a href="{address}"{" data-yanked" * wheel.yanked}>{wheel.filename}</a>'


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        answer = self.server.index.answer(unquote(self.path), self.headers["Authorization"])
        status, content_type, body = answer
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # installers get killed on purpose
            super().handle_error(request, client_address)


@contextmanager
def serve_index(*, login=None, dates=True, form="json"):
    """A `FakeIndex` that has NumPy and setuptools, old and new, and no torch yet."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.index = FakeIndex(server.server_port, login, dates, form)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.index
        finally:
            server.shutdown()
