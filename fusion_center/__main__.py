"""How the launcher starts the fusion center."""

from queue import SimpleQueue

from fusion_center.process import run_center
from protocol.child import launched
from protocol.setups import CenterSetup
from protocol.sockets import Address

gone: SimpleQueue[str] = SimpleQueue()
with launched(gone.put) as (launch, tell):
    assert isinstance(launch.setup, CenterSetup)
    tell({"report": run_center(launch.setup, launch.key, Address.parse(launch.address), tell, gone)})
