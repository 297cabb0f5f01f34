"""Reads velocity commands from the CDR of geometry_msgs' Twist and TwistStamped."""

import math

from tickcam.bridges.ros import cdr
from tickcam.sim.kinematic.inbox import CommandInbox

TWIST = "geometry_msgs/msg/Twist"
TWIST_STAMPED = "geometry_msgs/msg/TwistStamped"

_TWIST_BYTES = 4 + 6 * 8
_PAYLOAD_BYTES_MAX = 4096  # Room for any frame id.


def type_by_size(payload: bytes) -> str:
    """Name the type of a command that came without one. A TwistStamped is always the longer."""
    return TWIST if len(payload) <= _TWIST_BYTES else TWIST_STAMPED


def take_command(commands: CommandInbox, type_name: str, payload: bytes) -> None:
    """Put the command into the inbox, or stop the robot if it is none. A stamp and a frame are ignored."""
    refusal = f"A message of {len(payload):,} bytes on cmd_vel is no {type_name}."
    if len(payload) > _PAYLOAD_BYTES_MAX:
        commands.refuse(refusal)
        return
    try:
        message = cdr.decode(payload, type_name)
    except Exception:  # The decoder's generated code fails in many ways.
        commands.refuse(refusal)
        return
    twist = message.twist if type_name == TWIST_STAMPED else message
    if all(map(math.isfinite, (twist.linear.z, twist.angular.x, twist.angular.y))):
        commands.put(twist.linear.x, twist.linear.y, twist.angular.z)
    else:
        commands.refuse("A velocity command's linear.z, angular.x and angular.y must be finite too.")
