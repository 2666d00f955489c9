"""What the release workflow stamps in. A checkout has no default image, because the image runs privileged."""

DEFAULT_IMAGE: str | None = None
