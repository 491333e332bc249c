"""How the center asks the other nodes, and reads their answers."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgpack
import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import spans
from wasn.methods.codecs.base import Codec, decoded
from wasn.methods.rounds import Request, Rounds
from wasn.methods.separators.distributed_em.link import Link
from wasn.methods.timeline import Timeline
from wasn.protocol.method import Message

T = TypeVar("T")
NONSENSE = (ValueError, TypeError, IndexError)  # a node that answers so is left out of the round


class Others:
    """The rounds of one block. Each gives the valid answers, by node."""

    def __init__(
        self, timeline: Timeline, start: int, stop: int, hop: int, shape: tuple[int, int, int], bits: int
    ) -> None:
        """`shape` is the (bins, talkers, frames) that are exchanged."""
        self._rate, self._samples, self._talkers = timeline.rate, stop - start, shape[1]
        self._new_link, self._links = partial(Link, *shape, bits), dict[int, Link]()
        self._takes, self._openings = {}, {}
        span = {"start": start + timeline.first, "stop": stop + timeline.first, "rate": timeline.rate, "hop": hop}
        for node in range(1, len(timeline.nodes)):
            take, time_map = timeline.nodes[node].takes[-1]  # only the latest process can answer
            around_s = time_map.to_node(np.array([span["start"], span["stop"]]) / timeline.rate) + [-1, 1]
            first_s, last_s = np.clip(around_s, 0, take.seconds)
            if first_s < last_s:
                own_span, self._takes[node] = span | {"knots": time_map.cut(first_s, last_s).knots}, take
                self._openings[node] = {"span": own_span, "bins": shape[0], "talkers": shape[1], "bits": bits}

    def own_labels(self) -> Rounds[dict[int, Array]]:
        def read(node: int, link: Link, messages: list[Message]) -> Array:
            return link.unpack_own_labels(messages[0].data)

        return self._ask(dict.fromkeys(self._takes, {}), None, read)

    def likelihoods(self, labels: Array) -> Rounds[dict[int, tuple[Array, Array]]]:
        """The log-likelihoods after an M-step on these labels, and each talker's share of the energy."""

        def read(node: int, link: Link, messages: list[Message]) -> tuple[Array, Array]:
            data, shares = msgpack.unpackb(messages[0].data)
            shares = np.array(shares, float).reshape(self._talkers)
            if not ((shares >= 0) & (shares <= 1)).all():
                raise ValueError("these are no shares")
            return link.unpack_likelihoods(data), shares

        return self._ask(dict.fromkeys(self._takes, {}), labels, read)

    def masked(
        self, labels: Array, wanted: dict[int, list[int]], codec_for: Callable[[int], Codec]
    ) -> Rounds[dict[int, Array]]:
        """The talkers that are wanted of each node, in the codec for so many: (samples, wanted)."""

        def read(node: int, link: Link, messages: list[Message]) -> Array:
            count, rate = len(wanted[node]), self._rate
            codec, frames = codec_for(count), zip(messages, spans(0, self._samples, rate), strict=True)
            return np.concatenate([decoded(codec, frame.data, rate, b - a, count) for frame, (a, b) in frames])

        bodies = {node: {"wanted": own, "codec": str(codec_for(len(own)))} for node, own in wanted.items()}
        return self._ask(bodies, labels, read)

    def _ask(
        self, bodies: dict[int, dict[str, Any]], labels: Array | None, read: Callable[[int, Link, list[Message]], T]
    ) -> Rounds[dict[int, T]]:
        """Only a valid answer shows what a node remembers. Without one, the next request begins the block anew."""
        requests, links, answers = {}, {}, {}
        for node in sorted(bodies.keys() & self._takes.keys()):
            if node in self._links:
                links[node], body = self._links.pop(node), {**bodies[node]}
            else:
                links[node], body = self._new_link(), bodies[node] | self._openings[node]
            if labels is not None:
                body["labels"] = links[node].pack_labels(labels)
            requests[self._takes[node]] = msgpack.packb(body)
        replies = yield Request(requests)
        for node, link in links.items():
            with suppress(*NONSENSE):
                answers[node] = read(node, link, replies.get(self._takes[node], []))
                self._links[node] = link
        return answers
