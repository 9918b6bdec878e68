"""The version that every stored format of a run carries."""

from pydantic import BaseModel, ConfigDict

from playfleet.core.errors import UsageError

FORMAT_VERSION = 3


class Versioned(BaseModel):
    """A stored JSON format that carries its version."""

    model_config = ConfigDict(extra="ignore")

    format_version: int = FORMAT_VERSION

    @staticmethod
    def check(name: str, content: bytes) -> None:
        """Refuse a file of a newer format, before its fields can be misread."""
        version = Versioned.model_validate_json(content).format_version
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{name} has format version {version}, and this playfleet reads up to "
                f"{FORMAT_VERSION}. Upgrade playfleet."
            )
