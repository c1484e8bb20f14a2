"""`Stalled`, over one attempt. Its clock runs only while silence is sure to be the run's own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..._base import limits
from ..._base.messages import CheckpointReached, Message, Points, Progress, Silence, Whereabouts
from ..._base.stacks import Stack
from ...alerts import Stalled

Look = Callable[[], list[Stack] | None]


class Listener(Protocol):
    """The receiver of a run's messages."""

    def hears_all(self) -> bool: ...

    def look_at(self, process: Whereabouts) -> Look: ...


class Stall(NamedTuple):
    rule: Stalled
    seconds: float
    is_first: bool  # the attempt has given nothing yet
    stacks: dict[str, list[Stack]]  # by stream


class StallClock:
    """`lag` is how long a sender may take to tell of a point."""

    def __init__(self, rules: Sequence[Stalled], lag: float, streams: Sequence[str]) -> None:
        self.has_moved = False  # since the last `advance`
        self.is_blind = False  # a rule would be due, if we could be sure
        self._rules = rules
        self._lag, self._more_lag = lag, 0.0
        self._streams = streams
        self._is_first = True
        self._is_waiting = False
        self._whereabouts: dict[str, Whereabouts] = {}
        self.start_over()

    def start_over(self) -> None:
        self._quiet = self._unseen = 0.0  # seconds of silence, and those in which we could not tell
        self._waiting_rules = list(self._rules)  # that have not fired for this silence
        self._stacks: dict[str, tuple[float, list[Stack]]] = {}  # each with `_quiet` as it came
        self._looks: dict[str, Look] = {}  # by stream
        self._looked_at = 0.0

    def note_progress(self) -> None:
        self.has_moved, self._is_first, self._is_waiting = True, False, False

    def hear(self, messages: list[Message], stream: str) -> None:
        for message in messages:
            match message:
                case Progress(is_waiting=True):
                    self.has_moved = self._is_first = self._is_waiting = True
                case Progress(lag=lag) if lag:  # a Train run's workers have started, or logged
                    was_waiting, self._more_lag = self._is_waiting, lag
                    self.note_progress()
                    self._is_first = was_waiting
                case Points() | CheckpointReached() | Progress():
                    self.note_progress()
                case Silence(stacks):
                    self._stacks[stream] = self._quiet, stacks
                case Whereabouts():
                    self._whereabouts[stream] = message

    def advance(self, seconds: float, *, hears_all: bool) -> bool:
        """Tell whether a rule is due."""
        if self.has_moved or self._is_waiting:
            self.has_moved = False
            self.start_over()
        elif hears_all:
            self._quiet += seconds
        else:
            self._unseen += seconds
        self.is_blind = not hears_all and bool(self._due(self._quiet + self._unseen))
        return hears_all and bool(self._due(self._quiet))

    def fire(self, listener: Listener | None) -> list[Stall]:
        """Call it when a rule is due, and all that has been sent has been heard."""
        if self.has_moved:
            return []
        since = self._quiet - self._lag - limits.STACKS_FRESH
        stacks = {stream: found for stream, (at, found) in self._stacks.items() if at >= since}
        due = self._due(self._quiet)
        acts = any(rule.action != "warn" for rule in due)
        if acts and listener and not self._look(listener, stacks):
            return []
        self._waiting_rules = [rule for rule in self._waiting_rules if rule not in due]
        everyone = {stream: stacks.get(stream, []) for stream in self._streams}
        return [Stall(rule, self._quiet, self._is_first, everyone) for rule in due]

    def _due(self, quiet: float) -> list[Stalled]:
        quiet -= self._lag + self._more_lag + limits.STALL_MARGIN
        return [
            r for r in self._waiting_rules if quiet >= ((self._is_first and r.first) or r.seconds)
        ]

    def _look(self, listener: Listener, stacks: dict[str, list[Stack]]) -> bool:
        """Add those of processes that have sent none. Tell whether they are surely stuck."""
        for stream, process in self._whereabouts.items():
            if stream not in stacks and stream not in self._looks:
                self._looks[stream] = listener.look_at(process)
                self._looked_at = self._quiet
        for stream in self._looks.keys() - stacks.keys():
            try:
                found = self._looks[stream]()
            except TimeoutError:
                if self._quiet < self._looked_at + limits.LOOK_PATIENCE:
                    return False
            except ConnectionError:
                continue  # its node may be gone
            else:
                if found is None:  # it could have told us, so its messages are not arriving
                    self.start_over()
                    self.is_blind = True
                    return False
                stacks[stream] = found
        return True
