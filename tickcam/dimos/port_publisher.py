"""Publishes a simulation on the output ports of a DimOS module, whatever transport those have."""

from collections.abc import Callable, Mapping
from typing import Any

from dimos.msgs.helpers import resolve_msg_type

from tickcam.bridges.dimos.translator import DimosTranslator
from tickcam.bridges.options import DimosOptions
from tickcam.runtime.observer import Event, Observer


class PortPublisher(Observer):
    """It has no send queue. On a busy machine the physics would run ahead of one, and the planner would
    steer by odometry that is seconds old.

    `outputs` go by the ports of the `Dimos` bridge, and take DimOS's own message objects. The messages of
    other ports are left out.
    """

    def __init__(self, options: DimosOptions, outputs: Mapping[str, Callable[[Any], None]]) -> None:
        self.translator = DimosTranslator(options)
        self.rates_hz = self.translator.rates_hz
        self._outputs = outputs

    def on_event(self, event: Event) -> None:
        for message in self.translator.from_event(event):
            if publish := self._outputs.get(message.port):
                publish(resolve_msg_type(message.type_name).lcm_decode(message.encode()))
