"""The blueprints that `dimos run tickcam.NAME` finds, by the entry points of the group dimos.blueprints."""

from dimos.core.coordination.blueprints import autoconnect
from dimos.robot.unitree.go2.blueprints.smart.unitree_go2 import unitree_go2
from dimos.robot.unitree.go2.connection import GO2Connection

from tickcam.dimos.go2_simulator import Go2Simulator

# Four workers are the fewest for two modules that want their own. DimOS's ten only take longer to start.
go2 = (
    autoconnect(unitree_go2, Go2Simulator.blueprint())
    .disabled_modules(GO2Connection)
    .global_config(n_workers=4)
)
