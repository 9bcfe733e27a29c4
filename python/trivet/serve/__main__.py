"""Serves models over the KServe v2 (Triton) HTTP protocol. Each is named after its file's stem."""

import argparse
import contextlib
import logging
import math
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any, NoReturn

from trivet import Error, Pool, load_plugin_library
from trivet._files import open_model
from trivet.serve import Limits, create_app

_MIB = 1 << 20
_IDLE_SECONDS = 75  # Longer than most proxies keep a connection, so that they are the ones to close it.


def _parse_arguments() -> argparse.Namespace:
    def mebibytes(text: str) -> int:
        try:
            return int(float(text) * _MIB)
        except OverflowError as error:
            raise ValueError from error

    parser = argparse.ArgumentParser("python -m trivet.serve", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="MODEL_OR_ENGINE", help="an .onnx file is built; any other is loaded")
    add("--host", default="127.0.0.1", help="there is no authentication, so the default is this machine alone")
    add("--port", type=int, default=8000, help="default 8000; 0 takes a free one")
    add("--device", help='"cpu", "cuda", or the indices of GPUs such as 0,1, which get a pool each')
    add("--threads", type=int, help="for work on the CPU")
    add("--precision", default="tf32", help="of what is built, such as fp16")
    add("--plugins", action="append", default=[], type=Path, metavar="LIBRARY", help="loaded before the models")

    add = parser.add_argument_group("the pool").add_argument
    add("--contexts", type=int, help="batches under way at once; default 3 on a GPU and 1 on a CPU")
    add("--max-batch", type=int, help="rows that requests are joined into; default the profile's maximum, or 32")
    add("--max-delay", type=float, metavar="SECONDS", help="that a request may wait for others to join it")
    add(
        "--assume-independent-rows", action="store_true", help="join requests even if the build could not prove it safe"
    )

    add, limits = parser.add_argument_group("limits").add_argument, Limits()
    add("--max-body", type=mebibytes, default=limits.max_body, metavar="MIB", help="of a request (413); default 64")
    add("--max-queue", type=int, default=limits.max_queue, help="requests under way to a model (503); default 256")
    add("--max-buffered", type=mebibytes, default=limits.max_buffered, metavar="MIB", help="of all (503); default 512")
    add(
        "--timeout",
        type=float,
        default=limits.timeout,
        metavar="SECONDS",
        help="to send a body (408) or take one; default 60",
    )

    add = parser.add_argument_group("on Ray").add_argument
    add("--replicas", type=int, help="serve from this many replicas")
    add("--ray-address", help="of a cluster; by default Ray starts on this machine")

    options = parser.parse_intermixed_args()
    if not 0 <= options.port < 2**16:
        parser.error(f"--port must be from 0 to 65535, not {options.port}")
    if options.replicas is not None and options.replicas < 1:
        parser.error(f"--replicas must be at least 1, not {options.replicas}")
    if options.replicas is None and options.ray_address:
        parser.error("--ray-address needs --replicas")
    if options.replicas is not None and (options.plugins or options.device not in (None, "cpu", "cuda")):
        parser.error("--replicas takes no --plugins, and no --device but cpu or cuda")
    return options


def _by_name(files: list[Path]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for file in files:
        if file.stem in named:
            raise Error(f"{named[file.stem]} and {file} would both be named {file.stem!r}: rename one")
        named[file.stem] = file
    return named


def _pool_options(options: argparse.Namespace) -> dict[str, Any]:
    names = "contexts", "max_batch", "max_delay", "max_queue", "assume_independent_rows"
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}


def _bind(host: str, port: int) -> socket.socket:
    """Before the models are built, so that a port which is in use is found at once."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from None
    return listener


def _announce(names: list[str], listener_address: tuple[Any, ...]) -> None:
    host, port = listener_address[:2]
    print(f"Serving {', '.join(names)} on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)


def _leave(*_: object) -> NoReturn:
    sys.exit(0)


def _serve_here(options: argparse.Namespace, files: dict[str, Path], limits: Limits, listener: socket.socket) -> None:
    import uvicorn

    from trivet.serve._connections import impatient_protocol

    for library in options.plugins:
        load_plugin_library(library)
    pools: dict[str, list[Pool]] = {name: [] for name in files}
    for name, file in files.items():
        for device in [None] if options.device is None else options.device.split(","):
            model = open_model(file, device, options.threads, precision=options.precision)
            try:
                pools[name].append(pool := Pool(model, **_pool_options(options)))
            except Error as error:
                raise Error(f"{file}: {error}") from None
            joining = f"into batches of up to {pool.max_batch}" if pool.max_batch > 1 else "with no others"
            print(f"{name}: on {model.device_description}; a request is joined {joining}", file=sys.stderr)

    app = create_app(pools, limits)
    config = uvicorn.Config(
        app,
        http=impatient_protocol(limits.timeout),
        ws="none",
        log_level="warning",
        access_log=False,
        timeout_keep_alive=_IDLE_SECONDS,
    )
    # Uvicorn takes the signal, finishes what it has accepted, and then raises it again.
    signal.signal(signal.SIGTERM, _leave)
    listener.listen(config.backlog)
    _announce(list(pools), listener.getsockname())
    uvicorn.Server(config).run([listener])


def _share(units: float, replicas: int) -> float:
    """Whole units, or else a fraction of one, rounded down as Ray counts them."""
    return units // replicas or math.floor(1000 / math.ceil(replicas / units)) / 1000


def _serve_on_ray(
    options: argparse.Namespace, files: dict[str, Path], limits: Limits, address: tuple[Any, ...]
) -> None:
    from trivet import ray as on_ray  # First, since it says what to install.

    # isort: split
    import ray
    from ray import serve

    on_ray.connect(options.ray_address)
    cpus, gpus = options.threads or 1, {None: None, "cpu": 0.0, "cuda": 1.0}[options.device]
    if not (options.ray_address or os.environ.get("RAY_ADDRESS")):
        # No other node will ever come, so the replicas share what this one has.
        here = ray.cluster_resources()
        if gpus and "GPU" not in here:
            raise Error("--device is cuda, but Ray finds no GPU on this machine")
        cpus = min(cpus, _share(here["CPU"], options.replicas))
        gpus = min(1, _share(here["GPU"], options.replicas)) if gpus != 0 and "GPU" in here else 0
    models = {name: on_ray.SharedModel(file, precision=options.precision) for name, file in files.items()}
    app = on_ray.deployment(
        models,
        replicas=options.replicas,
        cpus=cpus,
        gpus=gpus,
        limits=limits,
        pool_options=_pool_options(options),
    )
    serve.start(http_options={"host": address[0], "port": address[1], "keep_alive_timeout_s": _IDLE_SECONDS})
    signal.signal(signal.SIGTERM, _leave)
    try:
        serve.run(app, name="trivet")
        _announce(list(files), address)
        while True:
            signal.pause()
    except RuntimeError as error:
        raise Error(f"the replicas did not start: {error}") from None
    finally:
        serve.delete("trivet")


def main() -> None:
    options = _parse_arguments()
    logging.basicConfig(format="%(message)s")
    try:
        files = _by_name(options.files)
        limits = Limits(options.max_body, options.max_queue, options.max_buffered, options.timeout)
        with _bind(options.host, options.port) as listener, contextlib.suppress(KeyboardInterrupt):
            if options.replicas is None:
                _serve_here(options, files, limits, listener)
            else:
                address = listener.getsockname()
                listener.close()  # Ray has its own.
                _serve_on_ray(options, files, limits, address)
    except (Error, OSError, ModuleNotFoundError) as error:
        sys.exit(f"trivet.serve: {error}")


if __name__ == "__main__":
    main()
