"""Message stamps that keep rising across episodes, since ROS nodes drop their state when time goes back."""

from tickcam.runtime.samples import Stamp

SECOND_NS = 10**9
# ROS treats a stamp of 0 as unset, and DimOS loses stamps under one second.
STAMP_MIN_NS = SECOND_NS
# This leaves room for the first lidar sweep, which starts before tick 0.
FIRST_OFFSET_NS = 10 * SECOND_NS


class StampClock:
    """A stamp is `offset_ns` plus the simulated time since the reset. Offsets are whole seconds."""

    def __init__(self) -> None:
        self.offset_ns = FIRST_OFFSET_NS
        self.now_ns = STAMP_MIN_NS  # The latest stamp so far.

    def begin_episode(self, lead_ns: int) -> None:
        """Choose a new offset, so that stamps from `lead_ns` before tick 0 still follow all earlier ones."""
        self.offset_ns = max(FIRST_OFFSET_NS, ((self.now_ns + lead_ns) // SECOND_NS + 1) * SECOND_NS)
        self.now_ns = self.offset_ns

    def advance(self, time_ns: int) -> int:
        """Advance `now_ns` to this time in the episode, unless it is past it. Return that time's stamp."""
        self.now_ns = max(self.now_ns, self.offset_ns + time_ns)
        return self.offset_ns + time_ns


class EpisodeDetector:
    """Detects the start of an episode from bare samples. A second simulation may repeat an episode number."""

    def __init__(self) -> None:
        self._number: int | None = None
        self._started: set[str] = set()  # The sensors whose sample 0 has come.

    def begin(self, number: int) -> None:
        """Record a start that an event announced, so that a bare sample of that episode starts no other."""
        self._number = number
        self._started = set()

    def is_new_episode(self, name: str, stamp: Stamp) -> bool:
        starts = stamp.episode != self._number or (stamp.sequence == 0 and name in self._started)
        if starts:
            self.begin(stamp.episode)
        if stamp.sequence == 0:
            self._started.add(name)
        return starts
