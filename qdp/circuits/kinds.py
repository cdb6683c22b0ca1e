"""The one place that chooses between state vectors and density matrices."""

from qdp.circuits.draft import Draft
from qdp.circuits.mixed.draft import MixedDraft
from qdp.circuits.sources import Sources


def new_draft(sources: Sources) -> Draft:
    return (MixedDraft if sources.settings.is_mixed else Draft)(sources)
