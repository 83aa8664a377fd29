"""The API without `await`. Each method forwards to its async twin, which runs on a thread of the plane's.

`readers` has the blocking readers and catalog; `BlockingPlane` itself is in `wowquery.plane`. `bridge` opens
the plane on first use and forwards the calls. `loop_thread` is the thread, with its event loop.
"""
