"""Says how users' code failed without its exception's text, which may quote a sensitive value."""

import traceback
from types import FrameType


def is_ours(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("wowquery.handlers."))


def frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    return [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not is_ours(frame)]


def raised(error: BaseException) -> str:
    place = "".join(f" in {frame.f_code.co_name}, line {line}" for frame, line in frames_of(error)[-1:])
    return f"raised {type(error).__name__}{place}"
