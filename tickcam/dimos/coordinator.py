"""DimOS's `ControlCoordinator`, with the control channel as the hardware adapter "tickcam"."""

from dimos.control.coordinator import ControlCoordinator
from dimos.hardware.manipulators.registry import adapter_registry
from dimos.hardware.whole_body.registry import whole_body_adapter_registry

from tickcam.dimos.arm_adapter import ArmAdapter
from tickcam.dimos.whole_body_adapter import WholeBodyAdapter

adapter_registry.register("tickcam", ArmAdapter)
whole_body_adapter_registry.register("tickcam", WholeBodyAdapter)


class TickcamCoordinator(ControlCoordinator):
    """Use it in place of `ControlCoordinator`, which it does not change.

    DimOS looks for adapters only in its own folders, and runs a coordinator in a worker process. That process
    imports this module to find this class, and so registers the adapters.
    """
