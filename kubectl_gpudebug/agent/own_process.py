"""How the agent and the monitor each set up their process."""

import resource
import signal
import threading


def set_on_signals(event: threading.Event, *numbers: int) -> None:
    for number in numbers:
        # From a thread, since the handler may have interrupted a wait on that very event.
        signal.signal(number, lambda *_: threading.Thread(target=event.set).start())


def raise_file_limit() -> None:
    """Probes and mapped libraries each hold a descriptor."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
