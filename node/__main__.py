"""How the launcher starts a node."""

from wasn.node.process import run_node
from wasn.protocol.child import launched
from wasn.protocol.setups import NodeSetup
from wasn.protocol.sockets import Address

with launched() as (launch, _):
    assert isinstance(launch.setup, NodeSetup)
    run_node(launch.setup, launch.key, Address.parse(launch.address))
