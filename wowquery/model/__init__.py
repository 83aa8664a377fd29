"""Models, and the schemas, codecs and masks that are read off their types."""
