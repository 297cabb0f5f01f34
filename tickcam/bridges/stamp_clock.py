"""One time line for all episodes, since a stack throws its state away when time runs backwards."""

from tickcam.runtime.samples import Stamp

SECOND_NS = 10**9
# ROS takes a stamp of 0 for unset, DimOS loses any under a second, and the first sweep starts before tick 0.
STAMP_MIN_NS = SECOND_NS
FIRST_OFFSET_NS = 10 * SECOND_NS


class StampClock:
    """A stamp is `offset_ns` plus the simulated time since the reset. Offsets are whole seconds."""

    def __init__(self) -> None:
        self.offset_ns = FIRST_OFFSET_NS
        self.now_ns = STAMP_MIN_NS  # The latest instant that has been reached.

    def begin_episode(self, lead_ns: int) -> None:
        """Leave room for what the episode stamps up to `lead_ns` before its tick 0."""
        self.offset_ns = max(FIRST_OFFSET_NS, ((self.now_ns + lead_ns) // SECOND_NS + 1) * SECOND_NS)
        self.now_ns = self.offset_ns

    def reach(self, time_ns: int) -> int:
        """Note that the episode has come at least this far, and return the stamp of that instant."""
        self.now_ns = max(self.now_ns, self.offset_ns + time_ns)
        return self.offset_ns + time_ns


class EpisodeDetector:
    """Tells, from samples alone, where an episode starts. A second simulation may repeat its number."""

    def __init__(self) -> None:
        self._number: int | None = None
        self._started: set[str] = set()  # The sensors whose sample 0 has come.

    def begin(self, number: int) -> None:
        """Note one that is known otherwise, so that a bare sample of it starts no other."""
        self._number, self._started = number, set()

    def starts_with(self, name: str, stamp: Stamp) -> bool:
        starts = stamp.episode != self._number or (stamp.sequence == 0 and name in self._started)
        if starts:
            self.begin(stamp.episode)
        if stamp.sequence == 0:
            self._started.add(name)
        return starts
