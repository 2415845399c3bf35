"""The variables and the /etc/hosts that keep a program's libraries from waiting for a network."""

import socket
from pathlib import Path

HOSTS_FILE = Path("/etc/hosts")
# torch.distributed looks up the names of these addresses, and would otherwise ask a name server.
IPV6_LOOPBACK = (b"::1 ip6-localhost", b"::ffff:127.0.0.1 ip4-localhost")
# Dozens of runs would clutter an experiment tracker, so these are set even with the network.
OFFLINE_TRACKERS = {
    "WANDB_MODE": "offline",
    "NEPTUNE_MODE": "offline",
    "SWANLAB_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "CLEARML_OFFLINE_MODE": "1",
}
OFFLINE_HUBS = dict.fromkeys(["HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE"], "1")
# The sandbox may have no other interface (NCCL manual, "NCCL_SOCKET_IFNAME").
ON_LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo"}
# An offline hub client makes no call that could be refused, so only its error text shows the cause.
OFFLINE_HUB_ERRORS = (
    *("OfflineModeIsEnabled", "LocalEntryNotFoundError", "HF_HUB_OFFLINE"),
    *("outgoing traffic has been disabled", "couldn't connect to 'http"),
)


def variables(network: bool) -> dict[str, str]:
    return OFFLINE_TRACKERS if network else OFFLINE_TRACKERS | OFFLINE_HUBS | ON_LOOPBACK


def hosts_file_content() -> bytes:
    """Return /etc/hosts with this machine's name on loopback, so that ranks find each other."""
    name = socket.gethostname().encode()
    lines = (
        HOSTS_FILE.read_bytes().splitlines() if HOSTS_FILE.exists() else [b"127.0.0.1 localhost"]
    )
    own_lines = [line for line in lines if name in line.partition(b"#")[0].split()[1:]]
    aliases = [alias for line in own_lines for alias in line.partition(b"#")[0].split()[1:]]
    other_lines = [line for line in lines if line not in own_lines]
    loopback = b" ".join([b"127.0.0.1", *(aliases or [name])])
    return b"\n".join([*other_lines, loopback, *IPV6_LOOPBACK, b""])
