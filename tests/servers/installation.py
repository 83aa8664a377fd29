"""Installs server programs from conda-forge, into a cache outside the checkout."""

import asyncio
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock


def cache_folder():
    if folder := os.environ.get("WOWQUERY_TEST_CACHE"):
        return Path(folder).resolve()
    # Root's servers run as another user, who cannot enter root's home.
    return (Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache") / "wowquery-tests"


def installed(spec):
    """The folder that holds a package such as `postgresql=17`, which is installed on first use."""
    prefix = cache_folder() / re.sub(r"[^\w.]+", "-", spec)
    finished = prefix / ".finished"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not finished.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            # On a thread of its own, because the caller may be inside a running loop.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(spec, prefix)).result()
            finished.touch()
    return prefix


async def _install(spec, prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=False)
