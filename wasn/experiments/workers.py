"""Spreads cells over local processes or a Dask cluster. Each room is rendered once, and travels with its cells."""

import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any

from wasn.drivers.processes import WORKER_ENVIRONMENT
from wasn.experiments.cells import Row, failure, run_cell
from wasn.experiments.grid import Cell, Grid
from wasn.protocol.errors import BadInput, WasnError
from wasn.scenarios.scene import Materials

Pool = Callable[[], Executor]


def _follow_parent(parent: int) -> None:
    """A worker ends with the sweep, however that ends, and leaves Ctrl-C to it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    os.setpgid(0, 0)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def worker_pool(workers: int | None, scheduler: str | None) -> Iterator[tuple[Pool, int]]:
    """A source of executors, and how many tasks run at once."""
    if scheduler:
        try:
            from distributed import Client
        except ImportError:
            raise BadInput('a scheduler needs Dask: install wasn with the extra, as in pip install ".[dask]"') from None
        try:
            client = Client(scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError):
            raise WasnError(f"no Dask scheduler answers at {scheduler}") from None
        with client:
            client.wait_for_workers(1)
            executor = client.get_executor(pure=False)
            yield (lambda: executor), sum(client.nthreads().values())
        return
    import loky  # unlike multiprocessing, it needs no __main__ guard in the user's script

    if workers is not None and workers < 1:
        raise BadInput(f"workers must be at least 1, not {workers}")
    warnings.filterwarnings("ignore", "A worker (was restarted|stopped)")  # loky renews those that have grown
    count = workers or loky.cpu_count()
    pool = partial(  # gives a new executor if a worker's death broke the last
        loky.get_reusable_executor,
        count,
        timeout=300,
        initializer=_follow_parent,
        initargs=(os.getpid(),),
        env=WORKER_ENVIRONMENT,
    )
    try:
        yield pool, count
    finally:
        pool().shutdown(kill_workers=True)


def run_cells(grid: Grid, cells: list[Cell], pool: Pool, width: int) -> Iterator[tuple[Cell, Row]]:
    """Rows in the order that they finish. Only a few rooms are held at a time."""
    rooms = deque(
        list(group) for _, group in groupby(sorted(cells, key=lambda cell: cell.room), key=lambda cell: cell.room)
    )
    ready: deque[tuple[Cell, Materials]] = deque()
    running: dict[Future[Any], list[Cell]] = {}
    while rooms or ready or running:
        while len(running) < width + 1 and (rooms or ready):
            if ready and (len(ready) > width or not rooms):
                cell, materials = ready.popleft()
                assert cell.scenario
                running[pool().submit(run_cell, cell.scenario, materials, grid.plugins, grid.definition.stoi)] = [cell]
                continue
            group = rooms.popleft()
            try:
                if not (scenario := group[0].scenario):
                    yield from ((cell, failure(cell.error)) for cell in group)
                    continue
                running[pool().submit(Materials.gather(scenario, grid.speech).rendered, scenario)] = group
            except BadInput as error:
                yield from ((cell, failure(error)) for cell in group)
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            group = running.pop(future)
            result = failure(crash) if (crash := future.exception()) else future.result()
            if isinstance(result, Materials):
                ready += [(cell, result) for cell in group]
            else:
                yield from ((cell, result) for cell in group)
