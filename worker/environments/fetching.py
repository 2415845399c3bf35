"""Fetch a package from git or a URL. None of its code runs meanwhile."""

import os
import re
import shutil
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests

from torchtrend.errors import TorchtrendError
from torchtrend.projects.direct import Direct
from torchtrend.releases.index import trusted_certificates
from torchtrend.secrets import mask
from torchtrend.worker.environments.commands import run_command
from torchtrend.worker.environments.disk import Store
from torchtrend.worker.environments.routes import expand_variables

TIMEOUT_SECONDS = 60.0  # of silence from a server


def fetch(store: Store, direct: Direct) -> Path:
    """Return the package's wheel or source tree on this disk."""
    if direct.kind == "git":
        return _clone(store, direct) / direct.subdirectory
    path = _download(store, direct) if direct.kind == "url" else Path(direct.address)
    if not path.exists():
        raise TorchtrendError(f"The project needs the package at {path}, which does not exist.")
    if path.is_dir() or path.suffix == ".whl":
        return path
    return _unpack(store, path, direct) / direct.subdirectory


def _clone(store: Store, direct: Direct) -> Path:
    address, revision = expand_variables(direct.address), direct.revision or "HEAD"

    def git(*arguments: str | Path) -> str:
        if not shutil.which("git"):
            raise TorchtrendError(f"{direct} cannot be fetched: git is not installed.")
        variables = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
        result = run_command(
            ["git", *arguments], variables, lambda _: store.progress(f"fetching {direct}"), {}
        )
        if result.returncode:
            reason = mask(" ".join(result.stderr.replace(address, str(direct)).split()))[-300:]
            raise TorchtrendError(f"{direct} cannot be fetched at {revision}: {reason}")
        return result.stdout

    def clone(folder: Path) -> None:
        git("clone", "--quiet", "--no-checkout", "--", address, folder)
        if len(commit) == 40:  # no branch may have it, as with a pull request
            git("-C", folder, "fetch", "--quiet", "--end-of-options", "origin", commit)
        git("-C", folder, "switch", "--quiet", "--detach", "--end-of-options", commit)
        git("-C", folder, "submodule", "update", "--quiet", "--init", "--recursive")
        git("-C", folder, "remote", "remove", "origin")  # its address may hold a token

    commit = revision
    if not re.fullmatch("[0-9a-f]{40}", revision):  # a branch moves on
        names = revision, f"refs/tags/{revision}", f"refs/heads/{revision}"
        listed = map(str.split, git("ls-remote", "--", address, *names).splitlines())
        commit = next((found for found, name in listed if name in names), revision)
    return store.built("git", [direct, commit], clone)


def _download(store: Store, direct: Direct) -> Path:
    address = expand_variables(direct.address)
    name = Path(unquote(urlsplit(address).path)).name

    def download(folder: Path) -> None:
        verify = trusted_certificates()
        try:
            with (
                requests.get(address, stream=True, timeout=TIMEOUT_SECONDS, verify=verify) as reply,
                (folder / name).open("wb") as file,
            ):
                if not reply.ok:
                    raise TorchtrendError(f"{direct} answered with status {reply.status_code}.")
                for chunk in reply.iter_content(2**20):
                    store.progress(f"downloading {name}")
                    file.write(chunk)
        except requests.RequestException:
            raise TorchtrendError(f"{direct} cannot be reached. Check the network.") from None

    return store.built("download", [direct.address], download) / name


def _unpack(store: Store, archive: Path, direct: Direct) -> Path:
    def unpack(folder: Path) -> None:
        try:
            if zipfile.is_zipfile(archive):
                shutil.unpack_archive(archive, folder, "zip")
            else:
                shutil.unpack_archive(archive, folder, "tar", filter="data")
        except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile):
            raise TorchtrendError(f"{direct} is neither a wheel nor a source archive.") from None

    folder = store.built("archive", [archive, archive.stat().st_mtime_ns], unpack)
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder
