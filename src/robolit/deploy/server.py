"""A policy behind openpi's WebSocket protocol."""

import hmac
import ipaddress
import itertools
import os
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from threading import Thread
from typing import Any

from robolit.deploy.safety import Guard
from robolit.errors import RobolitError, require_extra, unknown
from robolit.policy.acting import ActingPolicy
from robolit.policy.blending import Blender
from robolit.policy.loading import load
from robolit.progress import note
from robolit.text import printable

TOKEN = "ROBOLIT_TOKEN"
MIN_TOKEN_LENGTH = 16
MAX_MESSAGE_MB = 32
# A message must be received before it can be answered. Past this size the connection is closed, with the reason.
MAX_RECEIVED_MB = 128


@dataclass(frozen=True)
class Server:
    """Where a policy is being served."""

    url: str
    port: int


@dataclass
class _Client:
    slot: int
    blend: Blender
    answered: int = 0


class _Service:
    def __init__(
        self, policy: ActingPolicy, guard: Guard, absent: Sequence[str], rename: Mapping[str, str], prompt: str | None
    ) -> None:
        self._policy, self._absent, self._rename, self._prompt = policy, dict.fromkeys(absent), rename, prompt
        self._guard, self._slots = guard, itertools.count(1)
        self._cameras = {name: policy.config.image_sizes[name] for name in policy.cameras if name not in absent}
        for name in set(rename.values()) - {*policy.config.image_sizes, "state"}:
            raise unknown("camera", name, policy.config.image_sizes)
        # One thread for all clients: each thread that calls torch keeps a pool of its own.
        self.worker = ThreadPoolExecutor(1)
        self.worker.submit(policy.warm_up, absent).result()
        if prompt is not None:
            policy.understand(prompt)

    def _metadata(self) -> dict[str, Any]:
        from robolit.deploy import openpi

        trained = self._policy.config
        return {
            "cameras": self._cameras,
            "state": trained.state_names,
            "action": trained.limits.names if trained.limits else None,
            **{name: getattr(trained, name) for name in ("horizon", "execute_steps", "fps")},
            **({"horizon": 1, "execute_steps": 1} if self._policy.stepwise else {}),
            "units": " or ".join(self._guard.limits.units or []) or None,
            "limit_scale": self._guard.scale,
            "max_prompt_characters": openpi.MAX_TEXT,
        }

    def _answer(self, message: bytes | str, client: _Client) -> bytes | str:
        """Text, to an openpi client, is an error."""
        from robolit.deploy import openpi

        try:
            if len(message) > MAX_MESSAGE_MB * 2**20:
                raise RobolitError(f"The message is over {MAX_MESSAGE_MB} MB. Send smaller images.")
            query = openpi.read_query(message, self._rename, self._prompt, self._cameras)
            told_step, step = query.step >= 0, query.step if query.step >= 0 else client.answered
            absent = self._absent if self._policy.cameras else {}
            query = replace(query, images={**query.images, **absent}, slot=client.slot, step=step)
            start = time.perf_counter()
            understood = self.worker.submit(self._policy.understand, query.instruction).result()
            actions = self.worker.submit(self._policy.answer, query).result()
            if not client.answered:
                self._guard.require_state(query.state)
            actions = self._guard.chunk(client.blend(actions, step) if told_step else actions, query.state)
            client.answered += 1
            timing = {"infer_ms": 1e3 * (time.perf_counter() - start)}
            return openpi.pack({"actions": actions, "instruction": understood, "server_timing": timing})
        except Exception as error:  # Whatever one request does, the robot's next one is answered.
            reason = printable((str(error) if isinstance(error, RobolitError) else repr(error))[:1000])
            note(f"Refused a request: {reason}")
            return reason

    def attend(self, connection: Any) -> None:
        from websockets.exceptions import ConnectionClosed

        from robolit.deploy import openpi

        client = _Client(next(self._slots), self._policy.blender())
        with suppress(ConnectionClosed):
            connection.send(openpi.pack(self._metadata()))
            for message in connection:
                connection.send(self._answer(message, client))
        self._policy.forget(client.slot)


def _address(bind: str, port: int, token: str | None) -> tuple[socket.AddressFamily, str]:
    try:
        address = ipaddress.ip_address("127.0.0.1" if bind == "localhost" else bind)
    except ValueError:
        raise RobolitError(f"--bind takes an IP address of this machine, such as 127.0.0.1, not {bind!r}.") from None
    if not 0 <= port < 2**16:
        raise RobolitError(f"--port must be from 0 to 65535, not {port}.")
    if token and not (len(token) >= MIN_TOKEN_LENGTH and all("!" <= character <= "~" for character in token)):
        raise RobolitError(f"The token must be at least {MIN_TOKEN_LENGTH} ASCII characters, without spaces.")
    if not (address.is_loopback or token):
        raise RobolitError(f"Other machines can reach {bind}. Set {TOKEN} to a secret; clients give it as api_key.")
    return socket.AF_INET6 if address.version == 6 else socket.AF_INET, str(address)


@contextmanager
def serve(
    run: str | Path,
    *,
    bind: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    absent: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    prompt: str | None = None,
    checkpoint: int | None = None,
    device: str | None = None,
    limit_scale: float = 1.0,
    trust_code: bool = False,
    data: str | Path | Sequence[str | Path] = (),
) -> Iterator[Server]:
    """Serves while the `with` block lasts.

    Args:
        run: A run, a checkpoint's folder of ours or of LeRobot's, or a Hub id.
        bind: The IP address to listen on. Any but loopback needs a token.
        port: 0 takes a free one.
        token: The secret that clients give as `api_key`. Default: ROBOLIT_TOKEN.
        absent: Cameras that the policy must do without.
        rename: The policy's name for each camera that clients call otherwise.
        prompt: The instruction, for requests that carry none.
        checkpoint: The step of the run's checkpoint. Default: the latest.
        device: Default: a GPU if there is one.
        limit_scale: A multiple of the demonstrations' largest step and lead. `math.inf` lifts every limit.
        trust_code: Lets the checkpoint import the outside code that it names.
        data: For a LeRobot checkpoint, the datasets that it was trained on, which give its limits.
    """
    require_extra("serve", "websockets", "msgpack")
    from websockets.sync import server as websockets

    from robolit.deploy import openpi

    token = token or os.environ.get(TOKEN)
    family, host = _address(bind, port, token)
    openpi.require_short("--prompt", prompt or "")
    policy = load(run, checkpoint=checkpoint, device=device, trust_code=trust_code, data=data)
    service = _Service(policy, Guard.of(policy, limit_scale), absent, rename or {}, prompt)

    def admit(connection: Any, request: Any) -> Any:
        if request.path == "/healthz":  # As openpi's server answers it, to anyone.
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if token and not hmac.compare_digest(given, f"Api-Key {token}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Give the server's token as api_key.\n")
        return None

    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise RobolitError(f"Cannot listen on {bind}, port {port}: {error.strerror}. Try another --port.") from None
    # Only browsers send an Origin, and a web page has no business with a robot's policy.
    limits = {"origins": [None], "max_size": MAX_RECEIVED_MB * 2**20, "max_queue": 1, "compression": None}
    options: dict[str, Any] = {"sock": listener, "process_request": admit, **limits}
    with service.worker, websockets.serve(service.attend, **options) as server:
        port = listener.getsockname()[1]
        Thread(target=server.serve_forever, daemon=True).start()
        yield Server(f"ws://{f'[{host}]' if ':' in host else host}:{port}", port)
