"""Finds which torch a project pins, and how that differs between a commit and the working tree.

`formats` parses each kind of file into `declarations`. `installs` merges those into the ways in
which the project can be installed. `install_diff` compares one such way before and after the
change, and `change` turns all the differences into the two builds to measure.
"""

from torchtrend.projects.pins.change import Upgrade, torch_at, upgrade

__all__ = ["Upgrade", "torch_at", "upgrade"]
