"""The commands that show what there is."""

from dataclasses import MISSING, fields
from pathlib import Path
from typing import Annotated, get_type_hints

import typer

from wasn.cli import options as o
from wasn.protocol.errors import BadInput, unknown


def list_all(
    section: Annotated[
        str | None, typer.Argument(metavar="[scenarios|aligners|separators|codecs|radios|faults|recognizers]")
    ] = None,
    plugins: o.Plugins = None,
) -> None:
    """Show scenarios, methods, radios and faults with their settings."""
    from wasn.methods import ALIGNERS, CODECS, SEPARATORS
    from wasn.methods.plugins import load_installed_plugins, load_plugins, read_plugins
    from wasn.protocol.faults import FAULTS
    from wasn.radio.models import RADIOS
    from wasn.scenarios.loading import bundled_names, load_scenario
    from wasn.scenarios.scoring.whisper import RECOGNIZERS

    load_plugins(read_plugins(plugins or []))
    load_installed_plugins()
    registries = {"aligners": ALIGNERS, "separators": SEPARATORS, "codecs": CODECS, "radios": RADIOS, "faults": FAULTS}
    sections = {"scenarios": [f"  {name:<16}{load_scenario(name).about}" for name in bundled_names()]}
    registries["recognizers"] = RECOGNIZERS
    for title, registry in registries.items():
        sections[title] = [line for kind in registry.kinds.values() for line in _describe(kind)]  # type: ignore[attr-defined]
    if section and section not in sections:
        raise unknown("section", section, sections)
    print("\n\n".join("\n".join([title, *lines]) for title, lines in sections.items() if section in (None, title)))


def _describe(kind: type) -> list[str]:
    from wasn.protocol.settings import Settings, choices

    assert issubclass(kind, Settings)
    lines, hints = [f"  {kind.name:<16}{kind.about()}"], get_type_hints(kind)
    for spec in fields(kind):
        default = "(required)" if spec.default is MISSING else "" if spec.default is None else spec.default
        allowed = f" ({', '.join(choices(hints[spec.name]))})" if choices(hints[spec.name]) else ""
        lines.append(f"{'':<20}{f'{spec.name}={default}':<18} {spec.metadata.get('about', '')}{allowed}")
    return lines


def init(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("scenario.toml"),
    start: Annotated[str, typer.Option("--from", metavar="NAME", help="The bundled scenario to copy.")] = "meeting",
) -> None:
    """Write a commented scenario to start from."""
    from wasn.scenarios.loading import locate

    if file.exists() and file.stat().st_size:
        raise BadInput(f"{file} exists already; name a new file")
    file.write_bytes(locate(start).read_bytes())
    print(f"Wrote {file}. Edit it, then: wasn run {file}")
