"""Run by test_cluster.py: `two_node_job.py FOLDER BACKBONE [--new-network]`.

Starts two Ray nodes on loopback, encodes FOLDER/dishes into FOLDER/shards while one worker is killed,
and leaves what it saw in FOLDER/seen.json.
"""

import contextlib
import fcntl
import functools
import json
import os
import signal
import socket
import struct
import sys
import time
from pathlib import Path

import psutil
import ray
from ray.cluster_utils import Cluster

from metafood_nb.encoders.cluster import PRIVATE_NODE, embed_on_ray, loopback_only
from metafood_nb.inputs.photos import Photo, find_photos

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def watched_read(file, notes):
    """A photo's bytes. Notes who read it, and kills the first worker to come to its third photo."""
    node = ray.get_runtime_context().get_node_id()
    (notes / f"read {node} {os.getpid()} {file.parent.name}-{file.name}").touch()
    deadline = time.monotonic() + 300  # the job is tiny: the first worker up would otherwise do it all
    while len({note.name.split()[1] for note in notes.glob("read *")}) < 2 and time.monotonic() < deadline:
        time.sleep(0.2)
    if len(list(notes.glob(f"read {node} {os.getpid()} *"))) >= 3:
        with contextlib.suppress(FileExistsError):
            (notes / "killed").symlink_to(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
    return file.read_bytes()


def exposure():
    """The addresses that Ray's processes listen on, and their command lines."""
    addresses, commands = set(), []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            addresses |= {link.laddr.ip for link in process.net_connections() if link.status == "LISTEN"}
            commands.append(process.cmdline())
    return {"listening": sorted(addresses), "commands": commands}


def main(folder, backbone):
    notes = folder / "notes"
    notes.mkdir()
    with loopback_only():
        cluster = Cluster()
        try:
            nodes = [cluster.add_node(num_cpus=1, **PRIVATE_NODE).node_id for _ in range(2)]
            os.environ["RAY_ADDRESS"] = cluster.address
            os.chdir(folder)  # the nodes stay where they started
            photos = find_photos(["dishes"])
            assert not any(photo.source.is_absolute() for photo in photos)
            photos[::2] = [
                Photo(photo.name, functools.partial(watched_read, photo.source.absolute(), notes))
                for photo in photos[::2]
            ]
            embed_on_ray(photos, Path("shards"), overwrite=True, backbone=os.path.relpath(backbone))
            seen = {"nodes": nodes, "still_connected": ray.is_initialized(), **exposure()}
            (folder / "seen.json").write_text(json.dumps(seen))
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    if "--new-network" in sys.argv:  # its loopback starts down
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    main(Path(sys.argv[1]), sys.argv[2])
