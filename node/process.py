"""A node as an OS process on ZeroMQ."""

import os
import signal
import sys
import time

from wasn.node.runner import Runner, Stop
from wasn.node.sources import open_source
from wasn.protocol.child import first_interrupt
from wasn.protocol.errors import WasnError
from wasn.protocol.keys import Key
from wasn.protocol.messages import STANDBY_BEAT_S
from wasn.protocol.setups import NodeSetup
from wasn.protocol.sockets import Address, connect


def run_node(setup: NodeSetup, key: Key, center: Address) -> None:
    """Returns once the fusion center has all that it needs from this node. The first Ctrl-C ends the sound."""
    source = open_source(setup)
    with connect(key, center) as sockets:
        runner = Runner(setup, source, sockets, startup_s=time.process_time())

        def end_sound() -> None:
            print("Ending the sound; Ctrl-C again to quit without delivering the rest.", file=sys.stderr)
            runner.node.stop()

        with first_interrupt(end_sound):
            while (stop := runner.run()) is Stop.IDLE:
                sockets.receive(STANDBY_BEAT_S)  # any message is a call to report in
        if stop is Stop.KILLED:
            os.kill(os.getpid(), signal.SIGKILL)
    if stop is Stop.GAVE_UP and not runner.node.idle:
        if sockets.refused and not runner.node.welcome:
            raise WasnError(f"the fusion center at {center} does not know the key of {key.name}")
        hint = "" if runner.node.welcome else "; is it running? If so, its terminal may say why"
        raise WasnError(f"no answer from the fusion center at {center} for {setup.patience_s:g} s{hint}")
    if stop is Stop.DISMISSED and not runner.node.ended:
        raise WasnError("the fusion center gave this node up for lost, and has finished without the rest of its sound")
