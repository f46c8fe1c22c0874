"""A trial's own log, which keeps its start and its end however much the trial prints."""

import re
from pathlib import Path

LIMIT = 4 * 2**20
_GAP = re.compile(rb"\[\.\.\. (\d+) bytes are left out \.\.\.\]\n")


def log_path(logs: Path, trial: str) -> Path:
    return logs / "trials" / f"{trial}.log"


def shortened(content: bytes, keep: int) -> bytes:
    """About `keep` bytes of each end, in whole lines where there are any, around a count of all that was ever cut."""
    if len(content) <= 2 * keep:
        return content
    start = content.rfind(b"\n", 0, keep) + 1 or keep
    if (earlier := _GAP.search(content)) and earlier.start() < start:
        start = earlier.start()
    end = content.find(b"\n", len(content) - keep - 1, -1) + 1 or len(content) - keep
    head, middle = content[:start], content[start:end]
    lost = len(middle) + sum(int(gap[1]) - len(gap[0]) for gap in _GAP.finditer(middle))
    return b"%s[... %d bytes are left out ...]\n%s" % (head, lost, content[end:])


def append(path: Path, content: bytes, limit: int = LIMIT) -> None:
    if not content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # In place, so that `tail -f` follows it.
    with path.open("a+b") as file:
        if file.tell() + len(content) > limit:
            file.seek(0)
            content = shortened(file.read() + content, limit // 4)
            file.truncate(0)
        file.write(content)
