"""An HTTP client for Ray's Jobs API, with timeouts and retries.

Ray's own client sets no timeouts, so a dropped connection can hang it. It also lets RAY_ADDRESS
override the address that it is given.
"""

import logging
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

import requests
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_fixed,
)

from playfleet.core.errors import PlayfleetError
from playfleet.settings.uris import without_credentials
from playfleet_cluster.runtime.compat import auth_token_file, package_upload_path

log = logging.getLogger(__name__)

T = TypeVar("T")

TIMEOUT_SECONDS = 60  # of silence
OUTAGE_SECONDS = 900  # how long a lost connection is retried
SERVER_ERROR_SECONDS = 30  # how long HTTP 500 is retried before a job has started
RETRY_SECONDS = 2.0
FIRST_ATTEMPTS = 3  # for the first request, when a wrong address is likelier than an outage

_SERVER_ERROR = HTTPStatus.INTERNAL_SERVER_ERROR  # as when a node's agent fails
_BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)  # from a proxy


@dataclass(frozen=True, slots=True)
class JobState:
    """A job's status as Ray reports it."""

    status: str
    message: str
    exit_code: int | None  # Ray keeps none for a job that was stopped

    @property
    def has_ended(self) -> bool:
        """Whether the job has ended, in any way."""
        return self.status in ("SUCCEEDED", "FAILED", "STOPPED")


def new_job_id() -> str:
    """Make a random id. The client chooses it, so that a submission can be retried safely."""
    return f"playfleet-{secrets.token_hex(5)}"


class JobsApi:
    """A connection to one head. Creating it checks that a Ray cluster answers there."""

    def __init__(self, address: str) -> None:
        self._url = address.rstrip("/")
        self.address = without_credentials(self._url)  # a proxy may ask for a password
        self._headers: dict[str, str] = {}
        try:
            retry = _retrying(stop=stop_after_attempt(FIRST_ATTEMPTS))
            retry(lambda: self._attempt("GET", "version").json()["ray_version"])
        except (requests.RequestException, ValueError, KeyError, TypeError) as error:
            raise PlayfleetError(
                f"No Ray cluster answers at {self.address} ({type(error).__name__}). Check the "
                "host and the port, 8265 as a rule. A head listens only on its own loopback unless "
                "told otherwise: open a tunnel with `ray dashboard CLUSTER.yaml` or `kubectl "
                "port-forward`, and use http://127.0.0.1:8265."
            ) from error

    def upload(self, name: str, content: bytes) -> None:
        """Put a package in the head's memory, as `gcs://NAME`."""
        put = partial(self._attempt, "PUT", package_upload_path(name), data=content)
        self._checked(self._with_retries(put, SERVER_ERROR_SECONDS))

    def start(self, job: str, command: str, environment: dict[str, str]) -> None:
        """Submit a shell command as a job with the id `job`."""
        runtime_env = {"env_vars": environment}
        body = {"submission_id": job, "entrypoint": command, "runtime_env": runtime_env}

        def submit() -> None:
            """Submit once. A retry after a lost response fails, so check whether the job exists."""
            response = self._send("POST", "jobs/", json=body)
            look_up = partial(self._attempt, "GET", f"jobs/{job}")  # has its own retries
            if not response.ok and not self._with_retries(look_up, SERVER_ERROR_SECONDS).ok:
                self._checked(_raise_if_transient(response))

        self._with_retries(submit, SERVER_ERROR_SECONDS)

    def state(self, job: str) -> JobState:
        """Fetch a job's status, retrying through an outage."""
        details = self._job_request(job, "GET", "")
        return JobState(details["status"], details["message"] or "", details["driver_exit_code"])

    def output(self, job: str) -> str:
        """Fetch all that a job has printed so far."""
        return str(self._job_request(job, "GET", "/logs")["logs"])

    def stop(self, job: str) -> None:
        """Ask a job to stop, without waiting for it."""
        self._job_request(job, "POST", "/stop")

    def delete(self, job: str) -> None:
        """Remove an ended job from the head's list. A failure is ignored."""
        with suppress(requests.RequestException):
            self._send("DELETE", f"jobs/{job}")

    def _job_request(self, job: str, method: str, route: str) -> Any:
        def ask() -> Any:
            response = self._attempt(method, f"jobs/{job}{route}")
            if response.status_code == HTTPStatus.NOT_FOUND:
                raise PlayfleetError(
                    f"The cluster at {self.address} does not know the job {job}, as happens when "
                    "its head is restarted. Repeat the command with --auto-resume."
                )
            return self._checked(response).json()  # a truncated body raises, and is retried

        return self._with_retries(ask, OUTAGE_SECONDS)

    def _checked(self, response: requests.Response) -> requests.Response:
        if not response.ok:
            raise PlayfleetError(f"The cluster at {self.address} {_describe_response(response)}.")
        return response

    def _with_retries(self, request: Callable[[], T], server_error_seconds: float) -> T:
        """Retry a request through an outage. HTTP 500 has its own limit, as it may be permanent."""

        def should_stop(attempts: RetryCallState) -> bool:
            response = _response_in(attempts)
            is_server_error = response is not None and response.status_code == _SERVER_ERROR
            return (attempts.seconds_since_start or 0) >= (
                server_error_seconds if is_server_error else OUTAGE_SECONDS
            )

        try:
            return _retrying(stop=should_stop, before_sleep=self._warn_of_outage)(request)
        except requests.RequestException as error:
            silence = f"has not answered for {OUTAGE_SECONDS // 60} minutes"
            problem = silence if error.response is None else _describe_response(error.response)
            raise PlayfleetError(
                f"The cluster at {self.address} {problem}. "
                "A job that had started goes on, if the head is still up."
            ) from error

    def _warn_of_outage(self, attempts: RetryCallState) -> None:
        if attempts.attempt_number > 1:
            return
        if (response := _response_in(attempts)) is None:
            log.warning("The connection to %s is lost. Trying again.", self.address)
        else:
            log.warning("%s %s. Trying again.", self.address, _describe_response(response))

    def _attempt(self, method: str, path: str, **body: Any) -> requests.Response:
        return _raise_if_transient(self._send(method, path, **body))

    def _send(self, method: str, path: str, **body: Any) -> requests.Response:
        url = f"{self._url}/api/{path}"
        response = requests.request(
            method, url, headers=self._headers, timeout=TIMEOUT_SECONDS, **body
        )
        if response.status_code == HTTPStatus.UNAUTHORIZED and not self._headers:
            # The token is sent only to a head that asks for it.
            self._headers = {"Authorization": f"Bearer {self._token()}"}
            return self._send(method, path, **body)
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise self._auth_error("refuses this machine's token")
        return response

    def _token(self) -> str:
        """Read the token from where Ray's own tools read it."""
        path = auth_token_file()
        try:
            token = (os.environ.get("RAY_AUTH_TOKEN") or path.read_text("utf-8-sig")).strip()
        except (OSError, UnicodeError) as error:
            raise self._auth_error(f"asks for a token, and {path} cannot be read") from error
        if not (token.isascii() and token.isprintable()):
            raise self._auth_error("asks for a token, and this machine's is not one line of ASCII")
        return token

    def _auth_error(self, problem: str) -> PlayfleetError:
        return PlayfleetError(
            f"The cluster at {self.address} {problem}. Set RAY_AUTH_TOKEN to the cluster's: it is "
            "in ~/.ray/auth_token on the head, or on Kubernetes in the cluster's Secret."
        )


def _retrying(**options: Any) -> Retrying:
    transient = retry_if_exception_type(requests.RequestException)
    return Retrying(retry=transient, wait=wait_fixed(RETRY_SECONDS), reraise=True, **options)


def _raise_if_transient(response: requests.Response) -> requests.Response:
    if response.status_code >= _SERVER_ERROR or response.status_code in _BUSY:
        response.raise_for_status()
    return response


def _response_in(attempts: RetryCallState) -> requests.Response | None:
    return getattr(attempts.outcome and attempts.outcome.exception(), "response", None)


def _describe_response(response: requests.Response) -> str:
    """Describe an error response by its last line, since Ray sends a whole traceback."""
    reason = response.text.strip().rpartition("\n")[2].rstrip(".")
    return f"answered {response.status_code}: {reason}"
