"""Means and their intervals as a reader should see them: within what is possible, and rounded to their uncertainty."""

import math
import re

from orchestrator.store.verdict import Interval

_SHARE = re.compile(r"acc|accuracy|top\d*|auc|auroc|f1|precision|recall|iou|miou|dice")
_DISTANCE = re.compile(r"err|error|mse|rmse|mae|wer|cer|ppl|perplexity")
# Seeds that agree to more digits than this differ by rounding alone.
_MOST_DIGITS = 6


def possible(metric: str, found: Interval, highest: float = 0.0) -> Interval:
    """Cut an interval to the values that the metric can take, which loses none of its coverage.

    Only the last word of the name can tell, as in val_acc. `highest` is the most that the metric was seen to reach,
    which tells a percentage from a share.
    """
    words = re.findall(r"[a-z][a-z0-9]*", metric.lower())
    if not words or found.low is None or found.high is None or found.mean < 0:
        return found
    highest, high = max(highest, found.mean), found.high
    if _SHARE.fullmatch(words[-1]) and highest <= 100:
        high = min(high, 100.0 if highest > 1 or "%" in metric else 1.0)
    elif not _DISTANCE.fullmatch(words[-1]):
        return found
    return found.model_copy(update={"low": max(found.low, 0.0), "high": high})


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def rounded(found: Interval, sign: str = "") -> str:
    """To two digits of the margin: `0.954 ± 0.014`; or `0.95 (0.85 to 1.00)` where the two sides differ."""
    mean, low, high = found.mean, found.low, found.high
    if low is None or high is None or not 0 < high - low < math.inf:
        return f"{mean:{sign}.{_MOST_DIGITS}g} ± 0" if low is not None and low == high else f"{mean:{sign}.4g}"
    margin, size = max(high - mean, mean - low), _magnitude(max(abs(low), abs(high)))
    last_place = max(_magnitude(float(f"{margin:.2g}")) - 1, size + 1 - _MOST_DIGITS)
    power = size if not -5 < size < 6 else 0

    def shown(value: float, sign: str = "") -> str:
        return f"{round(value, -last_place) / 10.0**power:{sign}z.{max(0, power - last_place)}f}"

    exponent = f"e{power}" if power else ""
    if abs(high + low - 2 * mean) > 10.0**last_place / 2:
        return f"{shown(mean, sign)}{exponent} ({shown(low, sign)}{exponent} to {shown(high, sign)}{exponent})"
    return f"{shown(mean, sign)}{exponent} ± {shown(margin)}{exponent}"


def rounded_like(value: float, found: Interval) -> str:
    """With the digits that so wide an interval supports."""
    low, high = (None if end is None else end + value - found.mean for end in (found.low, found.high))
    return rounded(Interval(mean=value, low=low, high=high)).partition(" ")[0]


def aligned(cells: list[list[str]], gap: str = "  ") -> list[str]:
    """A line for each row, in columns."""
    rows = [[" ".join(cell.split()) for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [gap.join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
