"""Loads what draws a project's pre-labels."""

from collections.abc import Callable

from clickmask.models.decoder import MaskDecoder
from clickmask.prelabeling.everything import Everything
from clickmask.prelabeling.learned import Learned
from clickmask.prelabeling.network import ExpansivePath
from clickmask.prelabeling.proposals import Prelabeler
from clickmask.store.versions import Version, Versions


def load_prelabeler(
    versions: Versions, version: Version | None, decoder: MaskDecoder, pause: Callable[[], None] = lambda: None
) -> Prelabeler:
    if not version or not version.habits:
        return Everything(decoder, pause=pause)
    network = ExpansivePath.from_bytes(versions.weights(version), len(version.labels), decoder.grid.device)
    return Learned(network, [label or None for label in version.labels], version.habits, decoder, pause)
