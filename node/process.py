"""A node as an OS process on ZeroMQ."""

import os
import signal
import time

from wasn.node.runner import Runner, Stop
from wasn.node.sources import open_source
from wasn.protocol.errors import WasnError
from wasn.protocol.keys import Key
from wasn.protocol.setups import NodeSetup
from wasn.protocol.sockets import Address, connect

STANDBY_BEAT_S = 5.0


def run_node(setup: NodeSetup, key: Key, center: Address) -> None:
    """Returns once the fusion center has all that it needs from this node."""
    source = open_source(setup)
    with connect(key, center) as sockets:
        runner = Runner(setup, source, sockets, startup_s=time.process_time())
        while (stop := runner.run()) is Stop.IDLE:
            sockets.receive(STANDBY_BEAT_S)  # any message is a call to report in
        if stop is Stop.KILLED:
            os.kill(os.getpid(), signal.SIGKILL)
    if stop is Stop.GAVE_UP and not runner.node.idle:
        hint = "" if runner.node.welcome else "; is it running, and does it know this key?"
        raise WasnError(f"no answer from the fusion center at {center} for {setup.patience_s:g} s{hint}")
