"""Tells whether a file is on a network share, from Linux's table of mounts."""

import os
import re
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")

_NETWORK = re.compile(r"nfs4?|cifs|smb3|ceph|lustre|afs|fuse\.(sshfs|glusterfs|gcsfuse|s3fs|rclone)")


def network_file_system(file: Path) -> str | None:
    """Its type. `None` also where the system has no such table."""
    if not MOUNTS.exists():
        return None
    types = {}
    for line in os.fsdecode(MOUNTS.read_bytes()).rstrip("\n").split("\n"):
        _, folder, type_, *_ = line.split(" ")
        types[Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), folder))] = type_
    real = file.resolve()
    nearest = next((types[each] for each in (real, *real.parents) if each in types), "")
    return nearest if _NETWORK.fullmatch(nearest) else None
