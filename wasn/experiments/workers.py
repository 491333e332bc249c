"""Spreads cells over local processes or a Dask cluster. Each room is rendered once, and travels with its cells."""

import logging
import os
import shutil
import subprocess
import tempfile
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from wasn.drivers.processes import WORKER_ENVIRONMENT
from wasn.experiments.cells import failure, run_cell
from wasn.experiments.grid import Cell, Grid
from wasn.experiments.measuring import Row
from wasn.experiments.provenance import Software, digest, software
from wasn.methods.plugins import Plugins
from wasn.protocol.errors import BadInput, WasnError
from wasn.scenarios.scene import Materials

CLUSTER_PATIENCE_S = 10
CHECK_EVERY_S = 1


@dataclass(frozen=True)
class Pool:
    executor: Callable[[], Executor]
    width: int  # how many tasks run at once
    software: Software  # where they run
    check: Callable[[], object] = lambda: None  # raises if they never will


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is removed however this process ends: its end closes the pipe that a shell waits on."""
    with tempfile.TemporaryDirectory(prefix="wasn-") as folder:
        remove_later = ["sh", "-c", 'read -r _; rm -rf -- "$0"', folder]
        with subprocess.Popen(remove_later, stdin=subprocess.PIPE, start_new_session=True) as janitor:
            try:
                yield Path(folder)
            finally:
                janitor.kill()


def worker_pool(
    workers: int | None, scheduler: str | None, plugins: Plugins, scratch: Path
) -> AbstractContextManager[Pool]:
    return _cluster(scheduler, plugins) if scheduler else _processes(workers, plugins, scratch)


def _follow_parent(parent: int, scratch: Path) -> None:
    """A worker ends with the sweep, however that ends, and leaves Ctrl-C to it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        shutil.rmtree(scratch, ignore_errors=True)  # it may have written there since the sweep ended
        os._exit(1)

    os.setpgid(0, 0)
    tempfile.tempdir = str(scratch)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _processes(workers: int | None, plugins: Plugins, scratch: Path) -> Iterator[Pool]:
    import loky  # unlike multiprocessing, it needs no __main__ guard in the user's script

    if workers is not None and workers < 1:
        raise BadInput(f"workers must be at least 1, not {workers}")
    warnings.filterwarnings("ignore", "A worker (was restarted|stopped)")  # loky renews those that have grown
    count = workers or loky.cpu_count()
    executor = partial(  # gives a new one if a worker's death broke the last
        loky.get_reusable_executor,
        count,
        timeout=300,
        initializer=_follow_parent,
        initargs=(os.getpid(), scratch),
        env=WORKER_ENVIRONMENT,
    )
    try:
        yield Pool(executor, count, software(plugins))
    finally:
        executor().shutdown(kill_workers=True)


@contextmanager
def _silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


@contextmanager
def _cluster(scheduler: str, plugins: Plugins) -> Iterator[Pool]:
    try:
        from distributed import Client
    except ImportError:
        raise BadInput('a scheduler needs Dask: install wasn with the extra, as in pip install ".[dask]"') from None
    try:
        client = Client(scheduler, timeout=CLUSTER_PATIENCE_S, set_as_default=False)
    except (OSError, ValueError):
        raise WasnError(f"no Dask scheduler answers at {scheduler}") from None

    def threads() -> int:
        """Waits for a worker, since a cluster that is starting or replacing one has none for a while."""
        deadline = time.monotonic() + CLUSTER_PATIENCE_S
        try:
            while not (count := sum(client.nthreads().values())) and time.monotonic() < deadline:
                time.sleep(0.1)
        except Exception:  # a client that has lost its scheduler raises errors of many kinds
            raise WasnError(f"the Dask scheduler at {scheduler} no longer answers") from None
        if not count:
            raise WasnError(f"the Dask scheduler at {scheduler} has had no workers for {CLUSTER_PATIENCE_S} s")
        return count

    with _silenced("distributed.client"), client:  # which logs tracebacks when its scheduler goes
        width = threads()
        try:
            found = list(client.run(software, plugins).values())
        except ImportError:
            found = []
        if {each["wasn"] for each in found} != {software(plugins)["wasn"]}:
            raise WasnError(f"the Dask workers at {scheduler} do not all have this wasn; install the same one on each")
        theirs = {part: sorted({each[part] for each in found}) for part in found[0]}
        made_with = {part: kinds[0] if len(kinds) == 1 else digest(kinds) for part, kinds in theirs.items()}
        executor = client.get_executor(pure=False)
        yield Pool(lambda: executor, width, made_with, threads)


def run_cells(grid: Grid, cells: list[Cell], pool: Pool) -> Iterator[tuple[Cell, Row]]:
    """Rows in the order that they finish. Only a few rooms are held at a time."""
    rooms = deque(
        list(group) for _, group in groupby(sorted(cells, key=lambda cell: cell.room), key=lambda cell: cell.room)
    )
    ready: deque[tuple[Cell, Materials]] = deque()
    running: dict[Future[Any], list[Cell]] = {}
    while rooms or ready or running:
        while len(running) < pool.width + 1 and (rooms or ready):
            if ready and (len(ready) > pool.width or not rooms):
                cell, materials = ready.popleft()
                assert cell.scenario
                scoring = grid.definition.stoi, grid.definition.recognizer
                task = pool.executor().submit(run_cell, cell.scenario, materials, grid.plugins, *scoring)
                running[task] = [cell]
                continue
            group = rooms.popleft()
            try:
                if not (scenario := group[0].scenario):
                    yield from ((cell, failure(cell.error)) for cell in group)
                    continue
                running[pool.executor().submit(Materials.gather(scenario, grid.speech).rendered, scenario)] = group
            except BadInput as error:
                yield from ((cell, failure(error)) for cell in group)
        finished = wait(running, CHECK_EVERY_S, FIRST_COMPLETED).done
        pool.check()
        for future in finished:
            group = running.pop(future)
            crash = "the cluster cancelled it" if future.cancelled() else future.exception()
            result = failure(crash) if crash else future.result()
            if isinstance(result, Materials):
                ready += [(cell, result) for cell in group]
            else:
                yield from ((cell, result) for cell in group)
