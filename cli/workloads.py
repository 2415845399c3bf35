"""`torchtrend workloads`."""

from typing import Annotated

import typer

from torchtrend.cli import flags
from torchtrend.model.options import check_device, device_type


def workloads(
    selectors: Annotated[
        list[str] | None, typer.Argument(metavar="[SELECTOR]...", help="By default, all.")
    ] = None,
    flag_selectors: flags.Selectors = None,
    device: flags.Device = "cpu",
    unconfined: flags.Unconfined = False,
) -> None:
    """List cases with their suites and descriptions."""
    from torchtrend.catalog import select
    from torchtrend.cli.inputs import open_catalog
    from torchtrend.cli.programs import ProjectChoice
    from torchtrend.formatting import printable
    from torchtrend.settings import load_settings

    check_device(device)
    request = flags.Request(workloads=[*(selectors or []), *(flag_selectors or [])] or ["all"])
    with open_catalog(load_settings(), request, ProjectChoice()) as (catalog, chosen):
        cases = select(catalog, chosen, device_type(device))
    name_width = min(60, max(len(case.name) for case in cases))
    suites_width = max(len(",".join(case.suites)) for case in cases)
    for case in cases:
        suites = ",".join(case.suites)
        line = f"{case.name:{name_width}}  {suites:{suites_width}}  {case.description}"
        print(printable(line.rstrip()))
