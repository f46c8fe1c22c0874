"""What a trainable's own code tells the report and the console."""

from typing import NamedTuple


class Finding(NamedTuple):
    text: str
    #: Settings whose values were all too high. No other finding then advises on them.
    too_high: tuple[str, ...] = ()
    #: Whether more epochs could change the result.
    too_short: bool = False
