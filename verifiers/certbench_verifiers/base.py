"""What the built-in verifiers have in common."""

from typing import ClassVar

from certbench.sdk import Network, Prepared, Verifier
from certbench_verifiers.network.lowering import check_lowering


class GraphVerifier(Verifier):
    """A verifier that works on our graph of the network, and so must know that it is right."""

    version: ClassVar[str] = "1"

    def prepare(self, network: Network) -> Prepared:
        check_lowering(network)
        return {}
