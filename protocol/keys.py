"""CURVE keys. The fusion center's file lists the nodes that may join; the first is the reference."""

import json
import os
import re
import unicodedata
from dataclasses import asdict, dataclass
from pathlib import Path

import zmq
import zmq.utils.z85

from wasn.protocol.errors import BadInput
from wasn.protocol.faults import FUSION_CENTER

FORMAT = 1


def file_names(names: list[str]) -> list[str]:
    """Names that are safe as files on any system, and distinct even where case is ignored."""
    safe = (re.sub(r"[^\w .()+,&@#=-]", "_", unicodedata.normalize("NFC", name)).strip(". ") for name in names)
    return distinct([name.encode()[:200].decode(errors="ignore") or "node" for name in safe])


def distinct(names: list[str]) -> list[str]:
    """Numbers the repeats. No node may be called as the fusion center is."""
    taken, given = {FUSION_CENTER}, {name.casefold() for name in names}
    result = []
    for name in names:
        new, number = name, 1
        while new.casefold() in taken or (number > 1 and new.casefold() in given):
            number += 1
            new = f"{name}-{number}"
        taken.add(new.casefold())
        result.append(new)
    return result


@dataclass(frozen=True)
class Key:
    name: str
    secret: str
    peers: dict[str, str]  # public keys by name

    def save(self, path: Path) -> None:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            json.dump({"format": FORMAT, **asdict(self)}, file, indent=2)

    @classmethod
    def load(cls, path: Path, *, for_center: bool) -> "Key":
        try:
            stored = json.loads(path.read_bytes())
            key = cls(stored["name"], stored["secret"], stored["peers"])
            if stored["format"] != FORMAT or {
                len(zmq.utils.z85.decode(text)) for text in [key.secret, *key.peers.values()]
            } != {32}:
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise BadInput(f"{path}: not a key file from `wasn keys`") from None
        if (key.name == FUSION_CENTER) != for_center:
            raise BadInput(f"{path} is the key of {key.name}, not of {'the fusion center' if for_center else 'a node'}")
        return key


def make_keys(nodes: list[str], center: Key | None = None) -> dict[str, Key]:
    """For these nodes and their fusion center, which is new unless it is given."""
    center = center or Key(FUSION_CENTER, zmq.curve_keypair()[1].decode(), {})
    keys, peers = {}, dict(center.peers)
    for name in nodes:
        peers[name], secret = (half.decode() for half in zmq.curve_keypair())
        keys[name] = Key(name, secret, {FUSION_CENTER: zmq.curve_public(center.secret.encode()).decode()})
    return keys | {FUSION_CENTER: Key(FUSION_CENTER, center.secret, peers)}
