"""Ray's Jobs API, over HTTP.

Ray's own client sets no timeouts, so a dropped connection can hang it, and it lets RAY_ADDRESS
overrule the address that it is given.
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
from playfleet_cluster.jobs._compat import auth_token_file, package_upload_path

log = logging.getLogger(__name__)

T = TypeVar("T")

TIMEOUT_SECONDS = 60  # of silence
OUTAGE_SECONDS = 900
FAULT_SECONDS = 30  # before a job runs, when giving up costs little
RETRY_SECONDS = 2.0
FIRST_ATTEMPTS = 3  # where a wrong address is likelier than an outage

_FAULT = HTTPStatus.INTERNAL_SERVER_ERROR  # as when the head's call to a node's agent fails
_BUSY = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
)  # from a proxy, as are 502 and up


@dataclass(frozen=True, slots=True)
class JobState:
    status: str
    message: str
    exit_code: int | None  # Ray keeps none for a job that was stopped

    @property
    def over(self) -> bool:
        return self.status in ("SUCCEEDED", "FAILED", "STOPPED")


def new_job_id() -> str:
    return f"playfleet-{secrets.token_hex(5)}"


class JobsApi:
    def __init__(self, address: str) -> None:
        self._url = address.rstrip("/")
        self.address = without_credentials(self._url)  # a proxy may ask for a password
        self._headers: dict[str, str] = {}
        try:
            briefly = _retrying(stop=stop_after_attempt(FIRST_ATTEMPTS))
            briefly(lambda: self._once("GET", "version").json()["ray_version"])
        except (requests.RequestException, ValueError, KeyError, TypeError) as error:
            raise PlayfleetError(
                f"No Ray cluster answers at {self.address} ({type(error).__name__}). Check the "
                "host and the port, 8265 as a rule. A head listens only on its own loopback unless "
                "told otherwise: open a tunnel with `ray dashboard CLUSTER.yaml` or `kubectl "
                "port-forward`, and use http://127.0.0.1:8265."
            ) from error

    def upload(self, name: str, content: bytes) -> None:
        """Put a package in the head's memory, as `gcs://NAME`."""
        put = partial(self._once, "PUT", package_upload_path(name), data=content)
        self._checked(self._patiently(put, FAULT_SECONDS))

    def start(self, job: str, command: str, environment: dict[str, str]) -> None:
        runtime_env = {"env_vars": environment}
        body = {"submission_id": job, "entrypoint": command, "runtime_env": runtime_env}

        def submit() -> None:
            """If only the answer was lost, a repeated request fails although the job exists."""
            response = self._send("POST", "jobs/", json=body)
            look = partial(self._once, "GET", f"jobs/{job}")  # retried alone, on a link that is bad
            if not response.ok and not self._patiently(look, FAULT_SECONDS).ok:
                self._checked(_unless_transient(response))

        self._patiently(submit, FAULT_SECONDS)

    def state(self, job: str) -> JobState:
        details = self._about(job, "GET", "")
        return JobState(details["status"], details["message"] or "", details["driver_exit_code"])

    def output(self, job: str) -> str:
        return str(self._about(job, "GET", "/logs")["logs"])

    def stop(self, job: str) -> None:
        self._about(job, "POST", "/stop")

    def forget(self, job: str) -> None:
        """It only tidies the head's list of jobs, so it is not worth a wait."""
        with suppress(requests.RequestException):
            self._send("DELETE", f"jobs/{job}")

    def _about(self, job: str, method: str, ending: str) -> Any:
        def ask() -> Any:
            response = self._once(method, f"jobs/{job}{ending}")
            if response.status_code == HTTPStatus.NOT_FOUND:
                raise PlayfleetError(
                    f"The cluster at {self.address} does not know the job {job}, as happens when "
                    "its head is restarted. Repeat the command with --auto-resume."
                )
            return self._checked(response).json()  # an answer that was cut short is asked for again

        return self._patiently(ask, OUTAGE_SECONDS)

    def _checked(self, response: requests.Response) -> requests.Response:
        if not response.ok:
            raise PlayfleetError(f"The cluster at {self.address} {_answer_of(response)}.")
        return response

    def _patiently(self, request: Callable[[], T], fault_seconds: float) -> T:
        """`fault_seconds` is for a head that answers with an error of its own, which may last."""

        def enough(attempts: RetryCallState) -> bool:
            response = _response_in(attempts)
            is_fault = response is not None and response.status_code == _FAULT
            return (attempts.seconds_since_start or 0) >= (
                fault_seconds if is_fault else OUTAGE_SECONDS
            )

        try:
            return _retrying(stop=enough, before_sleep=self._note_outage)(request)
        except requests.RequestException as error:
            silence = f"has not answered for {OUTAGE_SECONDS // 60} minutes"
            trouble = silence if error.response is None else _answer_of(error.response)
            raise PlayfleetError(
                f"The cluster at {self.address} {trouble}. "
                "A job that had started goes on, if the head is still up."
            ) from error

    def _note_outage(self, attempts: RetryCallState) -> None:
        if attempts.attempt_number > 1:
            return
        if (response := _response_in(attempts)) is None:
            log.warning("The connection to %s is lost. Trying again.", self.address)
        else:
            log.warning("%s %s. Trying again.", self.address, _answer_of(response))

    def _once(self, method: str, path: str, **body: Any) -> requests.Response:
        return _unless_transient(self._send(method, path, **body))

    def _send(self, method: str, path: str, **body: Any) -> requests.Response:
        url = f"{self._url}/api/{path}"
        response = requests.request(
            method, url, headers=self._headers, timeout=TIMEOUT_SECONDS, **body
        )
        if response.status_code == HTTPStatus.UNAUTHORIZED and not self._headers:
            self._headers = {"Authorization": f"Bearer {self._token()}"}  # only for those who ask
            return self._send(method, path, **body)
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise self._no_entry("refuses this machine's token")
        return response

    def _token(self) -> str:
        """From where Ray's own tools take it."""
        path = auth_token_file()
        try:
            token = (os.environ.get("RAY_AUTH_TOKEN") or path.read_text("utf-8-sig")).strip()
        except (OSError, UnicodeError) as error:
            raise self._no_entry(f"asks for a token, and {path} cannot be read") from error
        if not (token.isascii() and token.isprintable()):
            raise self._no_entry("asks for a token, and this machine's is not one line of ASCII")
        return token

    def _no_entry(self, problem: str) -> PlayfleetError:
        return PlayfleetError(
            f"The cluster at {self.address} {problem}. Set RAY_AUTH_TOKEN to the cluster's: it is "
            "in ~/.ray/auth_token on the head, or on Kubernetes in the cluster's Secret."
        )


def _retrying(**options: Any) -> Retrying:
    transient = retry_if_exception_type(requests.RequestException)
    return Retrying(retry=transient, wait=wait_fixed(RETRY_SECONDS), reraise=True, **options)


def _unless_transient(response: requests.Response) -> requests.Response:
    if response.status_code >= _FAULT or response.status_code in _BUSY:
        response.raise_for_status()
    return response


def _response_in(attempts: RetryCallState) -> requests.Response | None:
    return getattr(attempts.outcome and attempts.outcome.exception(), "response", None)


def _answer_of(response: requests.Response) -> str:
    """Ray answers with a traceback, whose last line says enough."""
    reason = response.text.strip().rpartition("\n")[2].rstrip(".")
    return f"answered {response.status_code}: {reason}"
