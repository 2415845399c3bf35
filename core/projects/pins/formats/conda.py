"""Reads Conda's environment.yml. Only a torch in its `pip` section is a wheel to measure."""

import re

import yaml

from torchtrend.projects.dependencies import requirement_lines
from torchtrend.projects.pins.declarations import DEFAULT_GROUP, Declaration, Groups, Package
from torchtrend.projects.pins.formats.requirements import parse_requirements
from torchtrend.projects.pins.formats.scripts import read_script

_TORCH = re.compile(r"(.*::)?(pytorch(-cpu|-gpu)?|libtorch|torchvision|torchaudio)(?![\w-])")
_CHOOSES_VARIANT = re.compile(r"(.*::)?(pytorch-(cuda|mutex)|cpuonly|cudatoolkit|cuda-version)\b")


def read_environment(text: str) -> Groups:
    document = yaml.safe_load(text)
    if not isinstance(document, dict) or "dependencies" not in document:
        return read_script(text)  # another tool's file of the same name
    entries = document["dependencies"] or []
    specs = [entry for entry in entries if isinstance(entry, str)]
    pip_sections = [entry["pip"] or [] for entry in entries if isinstance(entry, dict)]
    pip_lines = [line for section in pip_sections for line in section]
    declaration = parse_requirements(requirement_lines("\n".join(pip_lines)))
    if torches := [spec for spec in specs if _TORCH.match(spec)]:
        variants = [spec for spec in specs if _CHOOSES_VARIANT.match(spec)]
        channels = f"channels: {document.get('channels', [])}"
        declaration += Declaration(opaque_lines=(*torches, *variants, channels))
        if not any(re.search(r"pytorch[\w-]*\s*==?\s*\d+\.\d+\.\d+", torch) for torch in torches):
            declaration += Declaration(opaque_lines=tuple(specs))  # any of them can move a range
    declaration += Declaration(packages=tuple(Package(f"{spec} (Conda)") for spec in specs))
    variables = document.get("variables") or {}
    settings = [f"{key}={value}" for key, value in variables.items() if re.match("PIP_|UV_", key)]
    return {DEFAULT_GROUP: declaration + Declaration(opaque_lines=tuple(settings))}
