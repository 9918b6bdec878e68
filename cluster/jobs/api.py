"""Ray's Jobs API, over HTTP.

Ray's own client sets no timeouts, so a dropped connection can hang it, and it lets RAY_ADDRESS
overrule the address that it is given.
"""

import logging
import os
import secrets
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from playfleet.core.errors import PlayfleetError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60  # of silence
OUTAGE_SECONDS = 900
RETRY_SECONDS = 2.0

_GATEWAY_ERRORS = (502, 503, 504)  # from a proxy in front of the head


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
        self.address = address.rstrip("/")
        self._headers: dict[str, str] = {}
        try:
            self._once("GET", "version").json()["ray_version"]
        except (requests.RequestException, ValueError, KeyError, TypeError) as error:
            raise PlayfleetError(
                f"No Ray cluster answers at {self.address} ({type(error).__name__}). Check the "
                "host and the port, 8265 as a rule. A head listens only on its own loopback unless "
                "told otherwise: open a tunnel with `ray dashboard CLUSTER.yaml` or `kubectl "
                "port-forward`, and use http://127.0.0.1:8265."
            ) from error

    def upload(self, name: str, content: bytes) -> None:
        """Put a package in the head's memory, as `gcs://NAME`."""
        self._checked(self._request("PUT", f"packages/gcs/{name}", data=content))

    def start(self, job: str, command: str, environment: dict[str, str]) -> None:
        runtime_env = {"env_vars": environment}
        body = {"submission_id": job, "entrypoint": command, "runtime_env": runtime_env}
        response = self._request("POST", "jobs/", json=body)
        # A request that is repeated because its answer was lost is refused, and the job is there.
        if not response.ok and not self._request("GET", f"jobs/{job}").ok:
            self._checked(response)

    def state(self, job: str) -> JobState:
        details = self._about(job, "GET", "")
        return JobState(details["status"], details["message"] or "", details["driver_exit_code"])

    def output(self, job: str) -> str:
        return str(self._about(job, "GET", "/logs")["logs"])

    def stop(self, job: str) -> None:
        self._about(job, "POST", "/stop")

    def forget(self, job: str) -> None:
        self._request("DELETE", f"jobs/{job}")

    def _about(self, job: str, method: str, ending: str) -> Any:
        response = self._request(method, f"jobs/{job}{ending}")
        if response.status_code == HTTPStatus.NOT_FOUND:
            raise PlayfleetError(
                f"The cluster at {self.address} does not know the job {job}, as happens when its "
                "head is restarted. Repeat the command with --auto-resume."
            )
        return self._checked(response).json()

    def _checked(self, response: requests.Response) -> requests.Response:
        if not response.ok:
            reason = response.text.strip().rpartition("\n")[2]
            raise PlayfleetError(
                f"The cluster at {self.address} answered {response.status_code}: {reason}"
            )
        return response

    def _request(self, method: str, path: str, **body: Any) -> requests.Response:
        patiently = Retrying(
            retry=retry_if_exception_type(requests.RequestException),
            stop=stop_after_delay(OUTAGE_SECONDS),
            wait=wait_fixed(RETRY_SECONDS),
            before_sleep=self._note_outage,
            reraise=True,
        )
        try:
            return patiently(self._once, method, path, **body)
        except requests.RequestException as error:
            raise PlayfleetError(
                f"{self.address} has not answered for {OUTAGE_SECONDS // 60} minutes. "
                "A job that had started goes on, if the head is still up."
            ) from error

    def _note_outage(self, attempts: RetryCallState) -> None:
        if attempts.attempt_number == 1:
            log.warning("The connection to %s is lost. Trying again.", self.address)

    def _once(self, method: str, path: str, **body: Any) -> requests.Response:
        url = f"{self.address}/api/{path}"
        response = requests.request(
            method, url, headers=self._headers, timeout=TIMEOUT_SECONDS, **body
        )
        if response.status_code == HTTPStatus.UNAUTHORIZED and not self._headers:
            self._headers = {"Authorization": f"Bearer {self._token()}"}  # only for those who ask
            return self._once(method, path, **body)
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise self._no_entry("refuses this machine's token")
        if response.status_code in _GATEWAY_ERRORS:
            response.raise_for_status()
        return response

    def _token(self) -> str:
        """From where Ray's own tools take it."""
        path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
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
