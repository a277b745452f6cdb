"""Workers as Ray actors."""

import logging
import os
import pkgutil
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from unittest import mock

from netwright.cluster.pool import WorkerLostError, WorkerPool
from netwright.core.errors import InputError, optional
from netwright.core.garbage import uncollected

_MOST_THREADS = 4  # of a worker, by default


@contextmanager
def confined() -> Iterator[Any]:
    """Ray, set to start nodes that listen on loopback only and contact nothing.

    Even without the dashboard and usage statistics, a head node starts a server that asks cloud metadata addresses
    where it is running. Ray has no switch for that one, so it is kept from starting. Only this reaches into Ray;
    joining a cluster uses its public API alone.
    """
    switches = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with mock.patch.dict(os.environ, switches):
        ray = optional("ray", "ray")
        with ExitStack() as stack:
            try:
                stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
                stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
            except AttributeError, ImportError:
                raise InputError(
                    f"--ray local cannot keep Ray {ray.__version__} to this machine. Use --workers, or name a cluster."
                ) from None
            yield ray


@contextmanager
def ray_pool(host: str, address: str, device: str, workers: int | None, threads: int | None) -> Iterator[WorkerPool]:
    """As `process_pool`. By default, a worker for each of the cluster's GPUs, or else as many as its CPUs hold."""
    with ExitStack() as stack:
        ray = _connect(address, stack)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        gpus = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
        cpus = [int(node["CPU"]) for node in nodes if node.get("GPU") or not gpus]
        if not cpus or (device not in ("auto", "cpu") and not gpus):
            raise InputError(f"The Ray cluster at {address} has no node for --device {device}.")
        threads = threads or max(1, min(sum(cpus) // (workers or gpus or 2), *cpus, _MOST_THREADS))
        room = sum(count // threads for count in cpus)
        size = workers or min(room, gpus or room)
        if not 0 < size <= room:
            raise InputError(f"The Ray cluster has room for {room} worker(s) with {threads} thread(s). Ask for fewer.")
        share = min(1, 1 / -(-size // gpus)) if gpus else 0
        options = ray.remote(_Host).options(num_cpus=threads, num_gpus=share, scheduling_strategy="SPREAD")

        def spawn(place: int) -> _Actor:
            return _Actor(ray, options.remote(host, "cuda" if gpus else "cpu", threads))

        yield stack.enter_context(closing(WorkerPool(spawn, size, local=address == "local")))


def _connect(address: str, stack: ExitStack) -> Any:
    local = address == "local"
    if local:  # other users of this machine can reach loopback too
        stack.enter_context(mock.patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)))
    ray = stack.enter_context(confined()) if local else optional("ray", "ray")
    if ray.is_initialized():
        if address != "auto":
            raise InputError('This program is connected to Ray already. Use that cluster with ray="auto".')
        return ray
    own = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if local else {}
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray takes that signal, for which the run has its own use
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot join a Ray cluster at {address}: {error}") from None
    stack.callback(ray.shutdown)
    return ray


class _Host:
    def __init__(self, host: str, device: str, threads: int) -> None:
        with uncollected():  # it imports torch
            self._worker = pkgutil.resolve_name(host)(device, threads)

    def call(self, method: str, arguments: tuple[object, ...]) -> Any:
        return getattr(self._worker, method)(*arguments)


class _Actor:
    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor, self._terminated = ray, actor, False

    def call(self, method: str, *arguments: object) -> Any:
        answer = self._actor.call.remote(method, arguments)
        while not self._ray.wait([answer], timeout=0.2)[0]:
            if self._terminated:
                raise WorkerLostError("it was terminated")
        return self._ray.get(answer)

    def terminate(self) -> None:
        if not self._terminated:
            self._terminated = True
            self._ray.kill(self._actor)
