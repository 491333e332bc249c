"""One node, through all its processes."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from wasn.fusion_center.inbox import Inbox
from wasn.fusion_center.snapshot import Stream, without_repeats
from wasn.protocol.messages import Hello, Welcome
from wasn.protocol.meter import Channel
from wasn.protocol.method import Status


@dataclass
class Member:
    name: str
    inboxes: list[Inbox] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)  # whole messages
    welcome: Welcome | None = None  # that is still to be sent
    expected_s: float | None = None  # since when its first hello is waited for
    absent: bool = False  # that wait is over

    @property
    def complete(self) -> bool:
        return bool(self.inboxes) and self.inboxes[-1].complete

    @property
    def present(self) -> list[Inbox]:
        """The processes that are still there: the latest, and any other device that uses the same key."""
        return [inbox for inbox in self.inboxes if not inbox.silent and (inbox.is_rival or inbox is self.inboxes[-1])]

    @property
    def silent(self) -> bool:
        return not self.present if self.inboxes else self.absent

    @property
    def finished(self) -> bool:
        """Whether no more sound is waited for."""
        return all(inbox.complete for inbox in self.present) if self.inboxes else self.absent

    @property
    def seconds(self) -> float:
        return sum(inbox.seconds for inbox in self.inboxes)

    def status(self, now_s: float, hops: int | None, wire_bytes: int, own_bytes: int) -> Status:
        inbox = self.inboxes[-1]
        audio, features = (partial(inbox.latest, channel=channel) for channel in (Channel.AUDIO, Channel.ALIGNMENT))
        times = inbox.seconds, self.seconds - inbox.seconds, inbox.ended, now_s - inbox.heard_s
        return Status(inbox.device, *times, hops, wire_bytes, own_bytes, audio, features)

    def knows(self, hello: Hello) -> bool:
        return bool(self.inboxes) and hello == self.inboxes[-1].hello

    def give_up(self) -> None:
        """Until it is heard again."""
        self.absent = True
        for inbox in self.inboxes:
            inbox.silent = True

    def stream(self) -> Stream:
        takes = without_repeats([inbox.take() for inbox in self.inboxes if inbox.samples])
        hello, ended = self.inboxes[-1].hello if self.inboxes else None, self.complete and self.inboxes[-1].samples > 0
        empty_takes = sum(not inbox.samples for inbox in self.inboxes[:-1])
        return Stream(self.name, hello, takes, empty_takes, ended, any(inbox.is_rival for inbox in self.inboxes))
