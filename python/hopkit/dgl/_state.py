"""The adapter's one state, which exists without DGL."""

from hopkit._adapter import Adapter

ADAPTER = Adapter("DGL", tested=("2.3",))
