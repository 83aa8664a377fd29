"""The base of the tests' servers: a process that runs unprivileged, on loopback, in a folder of its own."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

HOST = "127.0.0.1"


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)


class Server:
    """A server process for tests. Entering starts it, and leaving stops it and removes its folder.

    A subclass says how to `prepare` its folder, what its `command` is, and when it is `ready`.
    """

    stop_signal = signal.SIGKILL
    is_python = False
    """If so it runs as the tests' own user, since their interpreter may be in that user's home."""

    def __init__(self):
        self.port = free_port()
        self.environment = {"PATH": os.environ["PATH"]}
        self._process = None

    def prepare(self):
        """Fill `self.folder`, once, before the first start."""

    def command(self):
        raise NotImplementedError

    def ready(self):
        raise NotImplementedError

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="wowquery-server-"))
        self.log = self.folder / "output.log"
        try:
            self.hand_over()
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._end(self.stop_signal)
        shutil.rmtree(self.folder)

    def hand_over(self):
        """Give the folder and all in it to the server's user."""
        if account := self._account():
            for path in [self.folder, *self.folder.rglob("*")]:
                os.chown(path, account["user"], account["group"], follow_symlinks=False)

    def run(self, *command):
        """Run one of the server's tools to its end, as the server's user."""
        if self._spawn(command).wait():
            raise RuntimeError(f"{command[0]} failed:\n{self.log.read_text()}")

    def start(self):
        """Start on the same port and data as before, and wait until it answers."""
        self.hand_over()
        self._process = self._spawn(self.command())
        wait_until(self._answers, f"{type(self).__name__} to start")

    def kill(self):
        """SIGKILL the server and its children, as a crash would."""
        self._end(signal.SIGKILL)

    def restart(self):
        self.kill()
        self.start()

    def _end(self, by):
        process, self._process = self._process, None
        if process is None or process.poll() is not None:
            return
        parent = psutil.Process(process.pid)
        # Suspended first, so that it forks no child after the list is taken.
        parent.suspend()
        family = [parent, *parent.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(by)
        process.send_signal(signal.SIGCONT)
        process.wait()
        wait_until(lambda: all(map(_has_ended, family)), f"{type(self).__name__} to end")

    def _answers(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} ended while starting:\n{self.log.read_text()}")
        return self.ready()

    def _spawn(self, command):
        # To a file, because a server's children would keep a pipe open.
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [str(part) for part in command],
                cwd=self.folder,
                env={"HOME": str(self.folder), **self.environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._account(),
            )

    def _account(self):
        """PostgreSQL and OpenSearch refuse to run as root."""
        if os.geteuid() != 0 or self.is_python:
            return {}
        nobody = pwd.getpwnam("nobody")
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _has_ended(process):
    # In a container nothing may be reaping orphans.
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
