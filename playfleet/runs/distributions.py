"""distributions.json: what each behavior has lately seen and done, for the report."""

from pydantic import ValidationError

from playfleet.core.findings import Distributions
from playfleet.runs.folder import RunFolder
from playfleet.runs.versioning import Versioned


class StoredDistributions(Versioned):
    """The content of distributions.json."""

    behaviors: dict[str, Distributions] = {}


def read_distributions(folder: RunFolder) -> dict[str, Distributions]:
    """Read them by behavior. There are none if the file is missing or damaged."""
    if not folder.distributions.exists():
        return {}
    try:
        return StoredDistributions.model_validate_json(folder.read(folder.distributions)).behaviors
    except (OSError, ValidationError):
        return {}
