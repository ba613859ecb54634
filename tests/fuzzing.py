"""Runs a check on inputs drawn from one seed after another: a few by default, or for as long as asked.

    COLDAISLE_FUZZ_SECONDS=200 pytest tests/importing/test_import_fuzz.py

gives each check that many seconds of CPU time, under a cap on memory and on each example's time (on Linux).
COLDAISLE_FUZZ_SEED is the first seed, which repeats a failure.
"""

import faulthandler
import itertools
import os
import random
import signal
import sys
import time
import traceback
import warnings
from contextlib import contextmanager, nullcontext
from pathlib import Path

MEMORY_BYTES = 2 * 2**30  # beyond what the process has mapped at the start
HANG_SECONDS = 20  # of CPU time, for one example


def fuzz(check, examples):
    """Call `check(random.Random(seed))`. Warnings are errors. Each distinct failure is reported, with its seeds."""
    seconds, first = float(os.environ.get("COLDAISLE_FUZZ_SECONDS", 0)), int(os.environ.get("COLDAISLE_FUZZ_SEED", 0))
    end, failures = time.process_time() + seconds, {}
    with _capped() if seconds else nullcontext(lambda: None) as restart_timers, warnings.catch_warnings():
        warnings.simplefilter("error")
        for count, seed in enumerate(itertools.count(first), 1):
            restart_timers()
            try:
                check(random.Random(seed))
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # a panic in a Rust library is no Exception
                frame = traceback.extract_tb(error.__traceback__)[-1]
                place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
                failures.setdefault(place, [traceback.format_exc(-4)[-1500:]]).append(seed)
            if time.process_time() >= end if seconds else count == examples:
                break
    print(f"{count:,} examples from seed {first}")
    report = [f"{place}, {len(seeds)} seeds like {seeds[:8]}\n{text}" for place, (text, *seeds) in failures.items()]
    assert not failures, "\n".join(report)


@contextmanager
def _capped():
    import resource

    def hung(*_):
        raise AssertionError(f"still running after {HANG_SECONDS} s of CPU time")

    def restart_timers():
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        faulthandler.dump_traceback_later(30 * HANG_SECONDS, exit=True, file=sys.__stderr__)  # for native code

    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, hung)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY_BYTES, limits[1]))
    try:
        yield restart_timers
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
