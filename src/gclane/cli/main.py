"""The start of the gclane command."""

import gc
import os
import signal
import sys

from gclane.cli.ending import INTERRUPTED_STATUS, Output

# Python looks for cycles after every 700 new objects, which is a tenth of the time that imports take.
OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main() -> None:
    # Names of refs and files are recorded as text, which the service and every admin's shell must read alike.
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Whatever ends the command ends its Git children and records the job, as Ctrl-C does.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) is not signal.SIG_IGN:  # nohup
            signal.signal(signal_number, signal.default_int_handler)
    output, _ = Output.take_over("stdout"), Output.take_over("stderr")
    # httpx would load its own command line, for 0.1 s and 3 MB. It does without if that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        from gclane.cli.verbs import run  # here, since Ctrl-C may come during the imports

        run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_STATUS)
    except SystemExit as ending:
        if output.error:
            print(f"gclane: Its output could not be written ({output.error.strerror}).", file=sys.stderr)
            sys.exit(ending.code or 1)
        raise
    finally:
        gc.freeze()  # or Python would spend 30 ms on a last look for cycles
