"""The sweep folder, and the journal that is its one source of truth."""
