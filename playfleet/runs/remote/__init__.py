"""A run folder at a URI, such as on S3."""
