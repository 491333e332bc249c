"""How the launcher starts the fusion center."""

from queue import SimpleQueue

from wasn.fusion_center.process import run_center
from wasn.protocol.child import launched
from wasn.protocol.setups import CenterSetup
from wasn.protocol.sockets import Address

gone: SimpleQueue[str] = SimpleQueue()
with launched(gone.put) as (launch, tell):
    assert isinstance(launch.setup, CenterSetup)
    tell({"report": run_center(launch.setup, launch.key, Address.parse(launch.address), tell, gone)})
