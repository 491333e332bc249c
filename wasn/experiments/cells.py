"""What a worker does. Everything that it needs comes as arguments, so it needs no shared disk."""

from pathlib import Path
from tempfile import TemporaryDirectory

from wasn.drivers import drive
from wasn.experiments.measures import columns_with
from wasn.experiments.measuring import Row, measure
from wasn.methods.plugins import Plugins
from wasn.protocol.errors import describe
from wasn.reference_alone import reference_alone
from wasn.scenarios.scene import Materials
from wasn.scenarios.schema import Scenario
from wasn.scenarios.scoring.extras import Extras
from wasn.staging import Stage, job_for


def failure(error: BaseException | str) -> Row:
    message = error if isinstance(error, str) else describe(error)
    return {"status": "failed", "error": message}


def run_cell(scenario: Scenario, materials: Materials, plugins: Plugins, stoi: bool, recognizer: str) -> Row:
    with TemporaryDirectory(prefix="wasn-") as scratch:
        (out := Path(scratch, "out")).mkdir()
        try:
            stage = Stage(
                scenario, materials, job_for(scenario, plugins, rest=False), Extras.asked(plugins, recognizer)
            )
            plan = stage.plan(Path(scratch), plugins)
            report = stage.score(drive("memory", plan, out, lambda _: None), out, stoi=stoi)
            report["scores"] |= reference_alone(stage, plan, stoi=stoi)
            return measure(report, stage.job, scenario.talkers.count, columns_with(stage.extras.measures))
        except Exception as error:
            return failure(error)
