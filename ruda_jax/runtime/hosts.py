"""Several hosts as one run. Host 0, the leader, is the only one that touches the work folder."""

import contextlib
import itertools
import json
import logging
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import jax

from ruda_jax.errors import Interrupted, UserError
from ruda_jax.io.signals import SIGNALS, Deferral
from ruda_jax.settings import differences

logger = logging.getLogger(__name__)

_POLL_S = 0.25
_FAREWELL_MS = 5_000  # How long a failed run waits for every host to have shown the message.
_FOREVER_MS = 2**31 - 1  # A host may be copying a large dataset. JAX notices one that is dead.
_LOST = "lost contact with another host. Start the same command on every host to resume."
_exchanges = itertools.count()


def is_leader() -> bool:
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Every host's JSON value, the leader's first. All hosts must call this in the same order."""
    if jax.process_count() == 1:
        return [value]
    if not jax.distributed.is_initialized():
        raise UserError(f"these devices span {jax.process_count()} hosts. Add --distributed.")
    prefix = f"ruda/exchange/{next(_exchanges)}"
    _store().key_value_set(f"{prefix}/{jax.process_index()}", json.dumps(value))
    keys = (f"{prefix}/{host}" for host in range(jax.process_count()))
    return [json.loads(_store().blocking_key_value_get(key, _FOREVER_MS)) for key in keys]


def require_agreement(settings: Mapping[str, Any]) -> None:
    """Hosts that differ would hang, or silently mix two runs."""
    leader, *others = gather(settings)
    for host, other in enumerate(others, 1):
        for name, (first, second) in differences(leader, other).items():
            raise UserError(
                f"the hosts disagree about {name}: {first!r} on host 0 and {second!r} on host "
                f"{host}. Give each the same command and files."
            )


@contextlib.contextmanager
def joined(
    coordinator: str | None = None, count: int | None = None, index: int | None = None
) -> Iterator[None]:
    """Joins the other hosts. Enter it before anything touches a device.

    If one host raises, every host shows the cause and its process ends: a host that is waiting for
    the others inside a device's collective cannot be reached in any gentler way.

    Args:
      coordinator: host 0's `ADDRESS:PORT`. Without it, Cloud TPU, Slurm or Open MPI supplies all
        three arguments.
    """
    _initialize(coordinator, count, index)
    watch = _Watch()
    try:
        watch.start()
        yield
        gather("finished")
    except (UserError, OSError) as error:
        watch.fail(str(error))
    except KeyboardInterrupt as error:
        watch.fail(str(error) or "interrupted.", getattr(error, "status", 130))
    except Exception as error:
        if "Gloo" in str(error):  # It links CPUs, and its errors have no type of their own.
            watch.fail(_LOST)
        watch.fail(f"{type(error).__name__}: {error}", details=traceback.format_exc())
    watch.close()


def _initialize(coordinator: str | None, count: int | None, index: int | None) -> None:
    # That service would take SIGTERM for itself, and it knows nothing of Ctrl-C.
    jax.config.update("jax_enable_preemption_service", False)
    # The coordinator asks for no password, and by default it listens on every interface.
    address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator)
    if address and index == 0:
        _require_free(address)
    logger.info("Waiting for the other hosts.")
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's would wait for them too.
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=address,
        )
    except ValueError:
        raise UserError(
            "--distributed found no Cloud TPU, Slurm or Open MPI job. Name the hosts yourself with "
            "--coordinator, --hosts and --host_index."
        ) from None
    finally:
        signal.signal(signal.SIGINT, handler)


def _require_free(address: str) -> None:
    """JAX crashes if it cannot listen."""
    host, _, port = address.rpartition(":")
    try:
        family, _, _, _, place = socket.getaddrinfo(host.strip("[]"), port)[0]
        socket.create_server(place, family=family).close()
    except OSError as error:
        raise UserError(
            f"cannot listen on {address} ({error.strerror}). --coordinator must be an address of "
            "host 0 with a free port."
        ) from None


def _store() -> Any:
    """The coordinator's key-value store. Unlike a collective, it reaches a host that is busy.

    JAX has no public way to it. This is Orbax's, which is outside its documented API too.
    """
    import orbax.checkpoint as ocp  # Slow to import, and one host has no use for it.

    return ocp.multihost.get_jax_distributed_client()


class _Watch:
    """A thread that tells all hosts of a signal or a failure, wherever their main threads are."""

    def __init__(self) -> None:
        self._store, self._host, self._leads = _store(), 0, False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        # Python's handlers wait for the main thread, which may be blocked. This socket does not.
        self._signals, self._sender = socket.socketpair()
        self._sender.setblocking(False)
        self._wakeup = signal.set_wakeup_fd(self._sender.fileno())
        self._handlers = {number: signal.signal(number, lambda *_: None) for number in SIGNALS}

    def start(self) -> None:
        self._host, self._leads = jax.process_index(), is_leader()
        self._thread.start()

    def fail(self, message: str, status: int = 1, details: str = "") -> NoReturn:
        failure = {"message": message, "status": status, "details": details}
        if self._thread.is_alive():
            self._post("failure", failure)
            self._thread.join()
        self._end(failure)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        signal.set_wakeup_fd(self._wakeup)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._signals.close()
        self._sender.close()

    def _watch(self) -> None:
        relayed = False
        while not self._closed.is_set():
            if select.select([self._signals], [], [], _POLL_S)[0]:
                (number,) = self._signals.recv(1)
                if number in SIGNALS:
                    self._post("signal", {"number": number})
            try:
                news = dict(self._store.key_value_dir_get("ruda/news"))
            except jax.errors.JaxRuntimeError:
                self._end({"message": _LOST, "status": 1})
            if "ruda/news/failure" in news:
                self._end(json.loads(news["ruda/news/failure"]))
            if "ruda/news/signal" in news and self._leads and not relayed:
                self._stop(signal.Signals(json.loads(news["ruda/news/signal"])["number"]))
                relayed = True

    def _stop(self, received: signal.Signals) -> None:
        """The other hosts go on stepping until the leader has saved and ends the run."""
        if deferral := Deferral.current:
            deferral.received = received
        else:
            stop = Interrupted(received)
            self._post("failure", {"message": str(stop), "status": stop.status})

    def _post(self, kind: str, news: dict[str, Any]) -> None:
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # The first of each kind stands.
            self._store.key_value_set(f"ruda/news/{kind}", json.dumps({**news, "host": self._host}))

    def _end(self, failure: dict[str, Any]) -> NoReturn:
        origin = f"host {failure['host']}: " if "host" in failure else ""
        logger.error(f"\n{failure.get('details', '')}{origin}{failure['message']}")
        sys.stdout.flush()
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            self._store.wait_at_barrier("ruda/farewell", _FAREWELL_MS)
        if self._leads:
            time.sleep(1)  # JAX aborts any host that outlives the coordinator.
        os._exit(failure["status"])
