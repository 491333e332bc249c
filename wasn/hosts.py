"""The single roles, for real hosts and containers."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from wasn.protocol.errors import FORESEEN, BadInput, WasnError, describe, unknown
from wasn.protocol.faults import FUSION_CENTER, assign
from wasn.protocol.job import PATIENCE_S, Job, Task
from wasn.protocol.keys import Key, distinct, file_names, make_keys
from wasn.protocol.limits import MAX_NODES
from wasn.protocol.messages import Frame
from wasn.protocol.plugins import Plugins, load_plugins
from wasn.protocol.setups import STDIN, CenterSetup, NodeSetup
from wasn.protocol.sockets import Address

if TYPE_CHECKING:
    from wasn.results import Result

SAMPLE_TYPES = {"s16le": "<i2", "s32le": "<i4", "f32le": "<f4"}


def write_keys(names: list[str], folder: Path, *, add: bool = False) -> list[Path]:
    """Keys for a new network, or with `add` for further nodes of the one in this folder."""
    center_file = folder / f"{FUSION_CENTER}.key"
    center = Key.load(center_file, for_center=True) if add else None
    everyone = [*(center.peers if center else []), *names]
    if len(everyone) > MAX_NODES or not all(names) or distinct(everyone) != everyone:
        raise BadInput(f"node names must differ from each other and from {FUSION_CENTER!r}, and be at most {MAX_NODES}")
    paths = {
        name: folder / f"{safe}.key" for name, safe in zip(names, file_names(everyone)[-len(names) :], strict=True)
    }
    paths[FUSION_CENTER] = center_file.with_suffix(".part") if add else center_file
    for path in filter(Path.exists, paths.values()):
        raise BadInput(f"{path} exists already; keys are never overwritten, but --add gives a network more nodes")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        for name, key in make_keys(names, center).items():
            key.save(paths[name])
    except OSError:
        for path in paths.values():
            path.unlink(missing_ok=True)
        raise
    return [paths.pop(FUSION_CENTER).replace(center_file), *paths.values()]


def serve_node(
    source: str,
    key_file: Path,
    center: str,
    *,
    pcm: tuple[int, int, str],
    faults: list[str],
    plugins: Plugins,
    speech: Path | None = None,
    seed: int | None = None,
    patience_s: float = PATIENCE_S,
) -> None:
    """`source` is a file, `-` for PCM on standard input, or a scenario in which this node's name appears."""
    from wasn.node.process import run_node

    key, address = Key.load(key_file, for_center=False), Address.parse(center)
    load_plugins(plugins)
    own = [str(fault) for fault in assign(faults, ["", key.name])[key.name]]
    suffix = Path(source).suffix
    if source == STDIN or (suffix != ".toml" if suffix else Path(source).is_file()):
        run_node(NodeSetup(key.name, source, None, own, 0, seed or 0, patience_s, pcm), key, address)
        return
    from tempfile import TemporaryDirectory

    from wasn.scenarios.scene import Materials
    from wasn.staging import Stage, prepare

    scenario, job = prepare(
        source, {} if seed is None else {"seed": seed}, {"faults": own, "patience_s": patience_s}, plugins
    )
    if key.name not in job.nodes:
        raise unknown(f"node of {source}:", key.name, job.nodes)
    with TemporaryDirectory(prefix="wasn-") as scratch:
        plan = Stage(scenario, Materials.gather(scenario, speech), job).plan(Path(scratch), plugins)
        run_node(plan.node_setups()[key.name], key, address)


def serve_center(task: Task, key_file: Path, bind: str, options: Mapping[str, Any]) -> "Result":
    """Waits for the key file's nodes and does the job. A folder left by a killed fusion center is resumed."""
    from wasn.api import Request
    from wasn.fusion_center.process import run_center
    from wasn.fusion_center.spool import FILE_NAME, Spool
    from wasn.results import claimed, results_folder

    key, address, request = Key.load(key_file, for_center=True), Address.parse(bind), Request(options)
    job, out = Job(task, list(key.peers), **request.job).resolved(request.plugins), Path(request.out)

    def holds_sound() -> bool:
        with Spool(out) as spool:
            return any(isinstance(record.message, Frame) for record in spool.records())

    resuming = (out / FILE_NAME).exists() and not (out / "report.json").exists()
    with claimed(out) if resuming else results_folder(out, only_copy=True) as folder:
        if resuming:
            with Spool(out) as spool:
                kept = spool.job.resolved(request.plugins)
                differences = [key for key, value in vars(kept).items() if value != vars(job)[key]]
                if differences == ["nodes"] and job.nodes[: len(kept.nodes)] == kept.nodes:
                    spool.add_nodes(job)
                elif differences:
                    raise BadInput(
                        f"{out} holds an unfinished run that differs in {', '.join(differences)}; "
                        "repeat its command, or choose a new folder"
                    )
        try:
            report = run_center(CenterSetup(job, str(folder)), key, address, request.on_event, SimpleQueue())
        except (*FORESEEN, KeyboardInterrupt) as error:
            if not (folder / FILE_NAME).exists():
                raise
            if not holds_sound():
                (folder / FILE_NAME).unlink()
                raise
            cause = "interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
            kind, words = (
                (BadInput, ["--task", "sync"] * job.mixtures_needed) if isinstance(error, BadInput) else (WasnError, [])
            )
            raise kind(
                f"{cause}; the sound is kept, so try: {shlex.join(['wasn', 'replay', str(folder), *words])}"
            ) from None
        request.given |= {"key": key_file, "bind": bind}
        return request.result(report, job, folder, ["fusion-center", task])
