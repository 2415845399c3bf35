"""Which packages of a user's environment have to move with torch. All others stay as they are."""

from collections.abc import Collection, Iterable, Mapping

from packaging.requirements import Requirement
from packaging.version import Version

from torchtrend.projects.installed import Installed, Package
from torchtrend.projects.torch_packages import (
    PART_OF_TORCH,
    TIED_TO_TORCH,
    comes_with_torch,
    pins_torch,
)
from torchtrend.worker.environments.pythons import markers_of


def has_torch(installed: Installed, version: str) -> bool:
    """True if the installed torch is that very wheel. conda compiles its own."""
    torch = installed.packages["torch"]
    return Version(torch.version) == Version(version) and not torch.is_from_conda


def followers(installed: Installed, version: str) -> dict[str, str]:
    """Return the packages that are tied to the installed torch, with the range to move within."""
    own = Version(installed.packages["torch"].version)

    def is_tied(package: Package) -> bool:
        if package.name in TIED_TO_TORCH:  # one from git or a path is compiled anew
            return not package.direct or package.direct.is_wheel
        pins = (r for r in package.requirements if r.name == "torch" and applies(r, installed))
        return not (package.direct or comes_with_torch(package.name)) and pins_torch(pins, own)

    packages = () if has_torch(installed, version) else installed.packages.values()
    return {p.name: range_to_follow(p.version, own, version) for p in packages if is_tied(p)}


def parts_of_torch(installed: Installed) -> set[str]:
    """Return the installed torch and the parts that it has brought. The user may have others."""
    brought = packages_to_move(installed, installed.packages, {"torch"}, ())
    return set(filter(PART_OF_TORCH.fullmatch, brought))


def range_to_follow(package_version: str, its_torch: Version, torch: str) -> str:
    """Return the releases that may suit `torch`. An old one that pins no torch would suit any."""
    is_newer = Version(torch).release >= its_torch.release
    return f"{'>=' if is_newer else '<='}{Version(package_version).base_version}"


def applies(requirement: Requirement, installed: Installed, extra: str = "") -> bool:
    markers = markers_of(installed.python_version) | {"extra": extra}
    return not requirement.marker or requirement.marker.evaluate(markers)


def is_met(requirement: Requirement, installed: Installed) -> bool:
    package = installed.packages.get(requirement.name)
    return bool(package and requirement.specifier.contains(package.version, prereleases=True))


def unmet(requirements: Iterable[Requirement], installed: Installed) -> list[Requirement]:
    """Return those that the environment lacks. One with extras may need more than is there."""
    applying = (requirement for requirement in requirements if applies(requirement, installed))
    return [r for r in applying if r.extras or not is_met(r, installed)]


def packages_to_move(
    installed: Installed,
    offered: Mapping[str, Package],
    forced: Collection[str],
    requirements: Iterable[Requirement],
) -> dict[str, Package]:
    """Return the offered packages that are `forced`, and the fewest more that meet all needs."""
    moved, seen = dict[str, Package](), set[tuple[Package, str]]()
    pending = [*map(Requirement, forced), *requirements]
    while pending:
        name = (requirement := pending.pop()).name
        if comes_with_torch(name) and name in installed.packages:
            stays = "torch" not in forced or (name in TIED_TO_TORCH and name not in forced)
            stays &= name == "torch" or is_met(requirement, installed)
        else:
            stays = name not in forced and is_met(requirement, installed)
        if not stays and name in offered:
            moved[name] = offered[name]
        package = moved.get(name) or installed.packages.get(name)
        for extra in [*([""] if name in moved else []), *requirement.extras]:
            if package and (package, extra) not in seen:
                seen.add((package, extra))
                pending += [r for r in package.requirements if applies(r, installed, extra)]
    return moved
