"""Says how users' code failed, without its exception's text, which may quote a sensitive value."""

import traceback
from types import FrameType


def is_library_frame(frame: FrameType) -> bool:
    """Say whether a frame is this package's own, and so of no interest in a user's stack trace."""
    return bool(frame.f_globals.get("__name__", "").startswith("wowquery.handlers."))


def user_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Return the frames of an error's traceback that are not this package's, each with its line number."""
    return [
        (frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not is_library_frame(frame)
    ]


def describe_raise(error: BaseException) -> str:
    """Give an error's class and place, as in "raised KeyError in total, line 12"."""
    place = "".join(f" in {frame.f_code.co_name}, line {line}" for frame, line in user_frames(error)[-1:])
    return f"raised {type(error).__name__}{place}"
