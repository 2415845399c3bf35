"""Handlers of the calls that take a socket address.

Unless the network is allowed, a process can reach only the sockets of its own sandbox.
"""

import errno
import ipaddress
import itertools
import os
import socket
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

from torchtrend.sandbox import kernel
from torchtrend.sandbox.caller import PROCEED, Answer, Caller, Handler, RefusedError, Restart
from torchtrend.sandbox.kernel import AT_FDCWD

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# These look up users and groups, or belong to the GPU's driver. No program runs without them.
SYSTEM_SERVICES = (
    *("/run/nscd/", "/run/nslcd/", "/run/systemd/userdb/", "/var/lib/sss/pipes/"),
    *("/run/nvidia-", "/tmp/nvidia-mps/"),
)
DNS_PORT, TCP_LISTEN = 53, "0A"  # the state as /proc/net/tcp shows it
MAX_ADDRESS_BYTES, MAX_PATH_BYTES, UIO_MAXIOV, MMSGHDR_BYTES = 128, 107, 1024, 64
LOCAL_FAMILIES = (socket.AF_UNSPEC, socket.AF_NETLINK)


class SocketCalls:
    def __init__(self, has_network: bool, scratch_folder: str) -> None:
        self._has_network, self._scratch_folder = has_network, scratch_folder
        # The sockets that the sandbox has given an address, each with its link in /proc.
        self._own_inodes: dict[int, str] = {}
        # The kernel takes milliseconds to list its sockets, which would be most of a request.
        self._own_servers: dict[tuple[str, bool], set[int]] = {}  # by address and protocol
        self._folder_links: dict[str, str] = {}  # a short symlink to each folder with sockets

    def handlers(self) -> dict[str, Handler]:
        handlers: dict[str, Handler] = {"bind": self._bind, "connect": self._connect}
        if self._has_network:
            return handlers
        return handlers | {
            "listen": self._note_own_socket,
            "sendto": lambda caller, file, _data, _size, _flags, address, size: self._send(
                caller, file, address, size
            ),
            "sendmsg": lambda caller, *arguments: self._send_messages(caller, *arguments[:2], 1),
            "sendmmsg": self._send_messages,
        }

    def _note_own_socket(self, caller: Caller, file: int, *_: int) -> Answer:
        with suppress(FileNotFoundError):  # the kernel will report the bad descriptor
            link = caller.proc_link(file)
            self._own_inodes[os.stat(link).st_ino] = link
        return PROCEED

    def _bind(self, caller: Caller, file: int, address: int, size: int, *_: int) -> Answer:
        self._note_own_socket(caller, file)
        if not (path := _socket_path(_read_address(caller, address, size))):
            return PROCEED
        place = caller.resolve(AT_FDCWD, path, follow=False)
        if place.direct and caller.view.is_private(place):
            return PROCEED
        if place.mode():
            kernel.fail(errno.EADDRINUSE)
        with caller.view.new_entry(place) as host:
            return self._restart_with_path(host)

    def _connect(self, caller: Caller, file: int, address: int, size: int, *_: int) -> Answer:
        sockaddr = _read_address(caller, address, size)
        if path := _socket_path(sockaddr):
            place = caller.resolve(AT_FDCWD, path, follow=True)
            is_socket = stat.S_ISSOCK(os.lstat(place.host_path()).st_mode)
            is_allowed = caller.view.is_private(place) or place.path.startswith(SYSTEM_SERVICES)
            if is_socket and not is_allowed:
                self._connect_outside(caller, errno.ECONNREFUSED, place.path)
            return PROCEED if place.direct else self._restart_with_path(place.host_path())
        if (family := _family(sockaddr)) == socket.AF_UNIX:
            self._check_abstract_name(caller, sockaddr[3:])
        elif family in (socket.AF_INET, socket.AF_INET6):
            self._note_own_socket(caller, file)  # a server in the sandbox may reply to it
            self._check_port(caller, file, sockaddr)
        elif family not in LOCAL_FAMILIES:
            self._connect_outside(caller, errno.ENETUNREACH, f"an address of the family {family}")
        return PROCEED

    def _send(self, caller: Caller, file: int, address: int, size: int) -> Answer:
        answer = self._connect(caller, file, address, size)
        if isinstance(answer, Restart):
            attempt = "send to a socket of its own without connecting to it"
            raise RefusedError(errno.ECONNREFUSED, attempt)
        return answer

    def _send_messages(self, caller: Caller, file: int, first: int, count: int, *_: int) -> Answer:
        for index in range(min(kernel.signed(count), UIO_MAXIOV)):
            address, size = caller.read_struct("PI", first + index * MMSGHDR_BYTES)
            if address and size:
                self._send(caller, file, address, size)
        return PROCEED

    def _check_port(self, caller: Caller, file: int, sockaddr: bytes) -> None:
        host, port = _host_and_port(sockaddr)
        name = f"{host}:{port}" if host.version == 4 else f"[{host}]:{port}"
        if port == DNS_PORT:
            return self._connect_outside(caller, errno.ENETUNREACH, "a name server")
        is_tcp = b"TCP" in os.getxattr(caller.proc_link(file), "system.sockprotoname")
        if not _is_local(host):
            return self._connect_outside(caller, errno.ENETUNREACH, name)
        if any(map(self._is_open, self._own_servers.get((name, is_tcp), ()))):
            return None
        servers = set(_server_inodes(os.getpid(), is_tcp, port))
        if servers and servers <= self._own_inodes.keys():
            self._own_servers[name, is_tcp] = servers
            return None
        # Our parent is outside the sandbox's network namespace, and so sees the host's servers.
        if servers or any(_server_inodes(os.getppid(), is_tcp, port)):
            return self._connect_outside(caller, errno.ECONNREFUSED, name)
        if not self._has_network:  # a firewall rule could otherwise forward it to a server
            kernel.fail(errno.ECONNREFUSED)
        return None

    def _is_open(self, inode: int) -> bool:
        """True if the process that gave the socket its address still has it."""
        with suppress(OSError):
            return os.stat(self._own_inodes[inode]).st_ino == inode
        return False

    def _check_abstract_name(self, caller: Caller, name: bytes) -> None:
        label = "@" + os.fsdecode(name.replace(b"\0", b"@"))
        for pid in (os.getpid(), os.getppid()):
            rows = (row for row in _proc_net_rows(pid, "unix", 7) if row[7:] == [label])
            if servers := {int(row[6]) for row in rows}:
                if not servers & self._own_inodes.keys():
                    self._connect_outside(caller, errno.ECONNREFUSED, label)
                return

    def _connect_outside(self, caller: Caller, error: int, server: str) -> None:
        """Refuse a connection to a server outside the sandbox, unless the network is allowed."""
        if not self._has_network:
            raise RefusedError(error, f"reach {server}", network=True)
        if caller.journal:
            caller.journal.note_connection(caller.pid)

    def _restart_with_path(self, host: str) -> Restart:
        """Repeat the call on `host`, through a symlink, since a socket's path must be short."""
        folder, name = os.path.split(host)
        if folder not in self._folder_links:
            self._folder_links[folder] = f"{self._scratch_folder}/s{len(self._folder_links)}"
            os.symlink(folder, self._folder_links[folder])
        if len(path := os.fsencode(f"{self._folder_links[folder]}/{name}")) > MAX_PATH_BYTES:
            attempt = f"use the socket {name}, whose path is too long with this TMPDIR"
            raise RefusedError(errno.ENAMETOOLONG, attempt)
        return Restart(1, struct.pack("H", socket.AF_UNIX) + path + b"\0", has_length=True)


def _read_address(caller: Caller, address: int, size: int) -> bytes:
    if not 2 <= kernel.signed(size) <= MAX_ADDRESS_BYTES:
        kernel.fail(errno.EINVAL)
    return caller.read(address, kernel.signed(size))


def _family(sockaddr: bytes) -> int:
    return int.from_bytes(sockaddr[:2], sys.byteorder)


def _socket_path(sockaddr: bytes) -> str:
    """Return the path of a Unix socket, and "" for any other address."""
    path = sockaddr[2:].partition(b"\0")[0]
    return os.fsdecode(path) if _family(sockaddr) == socket.AF_UNIX else ""


def _host_and_port(sockaddr: bytes) -> tuple[Address, int]:
    sockaddr, port = sockaddr.ljust(24, b"\0"), int.from_bytes(sockaddr[2:4], "big")
    if _family(sockaddr) == socket.AF_INET:
        return ipaddress.IPv4Address(sockaddr[4:8]), port
    host = ipaddress.IPv6Address(sockaddr[8:24])
    return host.ipv4_mapped or host, port


def _is_local(host: Address) -> bool:
    """True if the address belongs to this machine, so that a socket can be bound to it."""
    if host.is_loopback or host.is_unspecified:
        return True
    family = socket.AF_INET if host.version == 4 else socket.AF_INET6
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.bind((str(host), 0))
        # Some hosts let any address be bound. Connecting a UDP socket sends nothing.
        probe.connect((str(host), DNS_PORT))
        return not host.is_multicast
    return False


def _server_inodes(pid: int, is_tcp: bool, port: int) -> Iterator[int]:
    """Yield the inodes of the sockets that serve a port, in the network namespace of `pid`."""
    for table in ("tcp", "tcp6") if is_tcp else ("udp", "udp6"):
        rows = _proc_net_rows(pid, table, 10)
        for row in itertools.takewhile(lambda row: not is_tcp or row[3] == TCP_LISTEN, rows):
            if row[1].endswith(f":{port:04X}"):
                yield int(row[9])


def _proc_net_rows(pid: int, name: str, splits: int) -> Iterator[list[str]]:
    with suppress(FileNotFoundError), open(f"/proc/{pid}/net/{name}", "rb") as lines:
        for line in itertools.islice(lines, 1, None):
            yield os.fsdecode(line).rstrip("\n").split(maxsplit=splits)
