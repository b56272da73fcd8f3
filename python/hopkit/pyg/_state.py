"""The adapter's one state, which all its parts share."""

from hopkit._adapter import Adapter

ADAPTER = Adapter("PyG", ("2.7", "2.8"))
