"""`Gym(url=...)`: has a `kernelgym serve` do the judging. It needs neither torch nor a sandbox."""

import http.client
import json
import os
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections import deque
from concurrent.futures import Future
from functools import cached_property, partial
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from kernelgym.dispatch.pool import CLOSED, running_future
from kernelgym.errors import InfrastructureError, UsageError
from kernelgym.rl.api import TOKEN_VARIABLE, Rewarded, Status, Submission
from kernelgym.schema.options import MAX_REPLY_BYTES
from kernelgym.schema.record import Result
from kernelgym.schema.station import Station

IN_FLIGHT = 256
ATTEMPTS = 4
RESPONSE_S = 3600.0
_PASSING = (502, 503, 504)

Answer = TypeVar("Answer", bound=BaseModel)


class RemoteScorer:
    def __init__(self, url: str, token: str | None) -> None:
        if urllib.parse.urlsplit(url).scheme not in ("http", "https"):
            raise UsageError(f"a service's address starts with http:// or https://, unlike {url!r}")
        self._url = url.rstrip("/")
        self._token = (token or os.environ.get(TOKEN_VARIABLE, "")).strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise UsageError("a token holds only printable ASCII characters")
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Future[Result], str, bytes]] = deque()
        self._unanswered: set[Future[Result]] = set()
        self._senders = 0
        self._closed = threading.Event()

    @cached_property
    def status(self) -> Status:
        return self._ask(Status, "/v1/status")

    @property
    def workers(self) -> int:
        return self.status.workers

    def station(self) -> Station:
        return self.status.station

    def submit(self, task: str, reply: str, seed: int | None, client: str) -> Future[Result]:
        # Still over the limit once cut, so it earns the same verdict without being refused for its size.
        cut = reply[: MAX_REPLY_BYTES + 1].encode(errors="replace")[: MAX_REPLY_BYTES + 4]
        body = Submission(task=task, reply=cut.decode(errors="ignore"), seed=seed).model_dump_json().encode()
        future: Future[Result] = running_future()
        with self._lock:
            if self._closed.is_set():
                raise InfrastructureError(CLOSED)
            self._waiting.append((future, f"/v1/reward?client={urllib.parse.quote(client, safe='')}", body))
            self._unanswered.add(future)
            if self._senders < IN_FLIGHT:
                # Not an executor's thread: the interpreter would wait at exit for its answer.
                threading.Thread(target=self._send_waiting, name="kernelgym-client", daemon=True).start()
                self._senders += 1
        return future

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._waiting.clear()
            abandoned, self._unanswered = self._unanswered, set()
        for future in abandoned:
            future.set_exception(InfrastructureError(CLOSED))

    def _send_waiting(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._senders -= 1
                    return
                future, path, body = self._waiting.popleft()
            try:
                settle = partial(future.set_result, self._ask(Rewarded, path, body).result)
            except Exception as error:
                settle = partial(future.set_exception, error)
            with self._lock:
                if future not in self._unanswered:
                    continue
                self._unanswered.remove(future)
            settle()

    def _ask(self, answer: type[Answer], path: str, body: bytes | None = None) -> Answer:
        try:
            # A newer service may say more than this version knows.
            return answer.model_validate_json(self._request(path, body), extra="ignore")
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise InfrastructureError(f"{self._url} does not answer as kernelgym does: {cause}") from None

    def _request(self, path: str, body: bytes | None) -> bytes:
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
        raise InfrastructureError(CLOSED)


def _detail(error: urllib.error.HTTPError) -> str:
    with error:
        try:
            return str(json.loads(error.read())["detail"])[:500]
        except (ValueError, KeyError, TypeError, OSError):
            return str(error.reason)
