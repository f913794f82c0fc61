"""A store of notes."""
