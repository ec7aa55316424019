"""`Gym(url=...)`: has a `kernelgym serve` do the judging. It needs neither torch nor a sandbox."""

import http.client
import json
import os
import threading
import urllib.error
import urllib.parse
import urllib.request
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property

from kernelgym.errors import InfrastructureError, UsageError
from kernelgym.rl.api import TOKEN_VARIABLE, Rewarded, Status, Submission
from kernelgym.schema.options import MAX_REPLY_BYTES
from kernelgym.schema.record import Result
from kernelgym.schema.station import Station
from kernelgym.schema.task import Task

IN_FLIGHT = 256
ATTEMPTS = 4
RESPONSE_S = 3600.0
_PASSING = (502, 503, 504)


class RemoteScorer:
    def __init__(self, url: str, token: str | None) -> None:
        if urllib.parse.urlsplit(url).scheme not in ("http", "https"):
            raise UsageError(f"a service's address starts with http:// or https://, unlike {url!r}")
        self._url = url.rstrip("/")
        self._token = token or os.environ.get(TOKEN_VARIABLE)
        self._threads = ThreadPoolExecutor(IN_FLIGHT, thread_name_prefix="kernelgym-client")
        self._closed = threading.Event()

    @cached_property
    def _status(self) -> Status:
        return Status.model_validate_json(self._request("/v1/status"))

    @property
    def workers(self) -> int:
        return self._status.workers

    def station(self) -> Station:
        return self._status.station

    def submit(self, task: Task | str, reply: str, seed: int | None, client: str) -> Future[Result]:
        # Still over the limit once cut, so it earns the same verdict without being refused for its size.
        reply = (
            reply[: MAX_REPLY_BYTES + 1]
            .encode(errors="replace")[: MAX_REPLY_BYTES + 4]
            .decode(errors="ignore")
        )
        body = Submission(
            task=task if isinstance(task, str) else task.id, reply=reply, seed=seed
        ).model_dump_json()
        path = f"/v1/reward?client={urllib.parse.quote(client, safe='')}"
        if self._closed.is_set():
            raise InfrastructureError("the gym is closed")
        return self._threads.submit(
            lambda: Rewarded.model_validate_json(self._request(path, body.encode())).result
        )

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(wait=False)

    def _request(self, path: str, body: bytes | None = None) -> bytes:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self._url + path, body, headers)
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        failures, pause_s = 0, 0.0
        while not self._closed.wait(pause_s):
            try:
                with urllib.request.urlopen(request, timeout=RESPONSE_S) as response:
                    return response.read()
            except urllib.error.HTTPError as error:
                cause = _detail(error)
                if error.code == 429:  # a full queue is no failure
                    wait = error.headers.get("Retry-After", "")
                    pause_s = float(wait) if wait.isdigit() else 1.0
                    continue
                if error.code not in _PASSING:
                    kind = UsageError if error.code < 500 else InfrastructureError
                    raise kind(f"{self._url} answered {error.code}: {cause}") from None
            except (OSError, http.client.HTTPException) as error:
                cause = str(getattr(error, "reason", error))
            failures += 1
            if failures == ATTEMPTS:
                raise InfrastructureError(f"{self._url} failed {ATTEMPTS} times: {cause}")
            pause_s = 0.25 * 2**failures
        raise InfrastructureError("the gym is closed")


def _detail(error: urllib.error.HTTPError) -> str:
    with error:
        try:
            return str(json.loads(error.read())["detail"])[:500]
        except (ValueError, KeyError, TypeError, OSError):
            return str(error.reason)
