"""The adapter's one state, which all its parts share."""

import dataclasses

from hopkit._adapter import Adapter
from hopkit._graph import Effort


@dataclasses.dataclass
class Settings:
    effort: Effort = "quick"
    """Of the plan that each converted graph gets."""


ADAPTER = Adapter("PyG", ("2.7", "2.8"))
SETTINGS = Settings()
