"""How the launcher starts a node."""

from node.process import run_node
from protocol.child import launched
from protocol.setups import NodeSetup
from protocol.sockets import Address

with launched() as (launch, _):
    assert isinstance(launch.setup, NodeSetup)
    run_node(launch.setup, launch.key, Address.parse(launch.address))
