class Refusal(Exception):
    """The command cannot be carried out as given, and nothing was started. It exits with 2."""


class Halt(Exception):
    """The sweep cannot go on until its cause is mended. Nothing is lost, and the same command resumes."""
