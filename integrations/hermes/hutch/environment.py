"""The object that Hermes runs its commands through."""

import base64
import logging
import secrets
import threading
import time
from pathlib import Path
from typing import Any

from . import hermes, scripts
from .credentials import Credentials
from .plan import Plan, digest
from .sandbox import Sandbox, encode

logger = logging.getLogger(__name__)

# Part of each session's name, so that a new Hermes process has a new shell.
_PROCESS = secrets.token_hex(8)


class Environment:
    """Hermes's terminal environment. It is safe for concurrent use."""

    env_type = "hutch"
    is_local = False

    def __init__(self, plan: Plan, task_id: str, cwd: str, timeout: float) -> None:
        self.cwd = cwd or "/root"
        self.timeout = timeout
        self.env: dict[str, str] = {}
        self.host_cwd: str | None = None
        self.host_cwd_mount: str | None = None
        # Hermes reads these two, and cleans up after each turn if neither is set.
        self._persistent = plan.persistent
        self._session_scoped = plan.session_scoped
        # Otherwise Hermes gives up on the background processes of a container that runs on.
        self.cleanup_stops_processes = plan.private

        self._private = plan.private
        self._sandbox = Sandbox(plan)
        self._session = "--session=hermes-" + digest(_PROCESS, plan.home, task_id)
        self._credentials = Credentials(plan.home, self._send_credential)
        self._leaving = threading.Event()
        self._state = threading.Condition()  # guards what follows
        self._running = 0
        self._doomed = False
        self._removed = False

        reply = self._sandbox.run(":", self._session)
        if "error" in reply or "stopped" in reply:
            self.cleanup()
            kind = "EnvironmentConnectionError" if reply.get("error_kind") == "engine" else "RuntimeError"
            raise hermes.error(kind, "hutch: " + reply.get("error", "interrupted"))
        if plan.mounts_cwd:
            self._find_host_cwd()
        self._start = self.cwd

    def _find_host_cwd(self) -> None:
        info = self._sandbox.call("inspect", "--json")
        for mount in info.get("mounts") or ():
            if mount["target"] == info["host_dir_mount"]:
                self.host_cwd, self.host_cwd_mount = mount["source"], mount["target"]
                self.cwd = mount["target"] if self.cwd in ("/root", "/workspace") else self._inside(self.cwd)

    def _inside(self, path: str) -> str:
        """Where a host path is in the sandbox, if it is in the mounted directory."""
        if self.host_cwd and self.host_cwd_mount and Path(path).is_relative_to(self.host_cwd):
            return str(self.host_cwd_mount / Path(path).relative_to(self.host_cwd))
        return path

    def execute(
        self, command: str, cwd: str = "", *, timeout: float | None = None, stdin_data: str | None = None,
        bounded_capture: bool = False, **_: Any,
    ) -> dict[str, Any]:
        """Runs a command. bounded_capture marks one whose output is for the model.

        Hermes runs a command again after an exception, so hutch's failures are results.
        """
        with self._state:
            if self._doomed:
                raise RuntimeError("hutch: the sandbox has been removed")
            self._running += 1
        try:
            return self._execute(command, cwd, timeout or self.timeout, stdin_data, bounded_capture)
        finally:
            with self._state:
                self._running -= 1
                self._remove_if_due()

    def _execute(self, command: str, cwd: str, timeout: float, stdin: str | None, for_model: bool) -> dict[str, Any]:
        try:
            encode(command + (cwd or ""))
        except UnicodeError as e:
            return _result(f"[hutch: the command is not text: {e}]", 125)
        try:
            data = None if stdin is None else encode(stdin)
        except UnicodeError as e:
            return _result(f"[stdin write failed: {e}]", 125, stdin_error=str(e))
        self._credentials.update()

        tracked = self.cwd
        script = scripts.starting_in(self._inside(cwd or tracked), [tracked, self._start],
                                     scripts.typed(command) if for_model else scripts.internal(command))
        flags = [self._session, f"--timeout={timeout or 0:f}s", "--max-output=0"]
        if for_model:
            # What Hermes would cut again has room for the remarks.
            limit = hermes.output_limit()
            flags[-1:] = [f"--max-output={max(limit - 1000, limit // 2, 1)}", "--save-output"]
        activity = {"start": time.monotonic(), "last_touch": time.monotonic()}

        def stop() -> bool:
            hermes.still_running(activity)
            return hermes.interrupted() or self._leaving.is_set()

        reply = self._sandbox.run(script, *flags, stdin=data, stop=stop)
        return self._report(reply, tracked, timeout, for_model)

    def _report(self, reply: dict[str, Any], tracked: str, timeout: float, for_model: bool) -> dict[str, Any]:
        code, lost = reply.get("exit_code"), reply.get("lost", False)
        remarks: list[str] = []
        more: dict[str, Any] = {}
        if reply.get("timed_out"):
            code, more["hermes_timed_out"] = 124, True
            remarks.append(f"[Command timed out after {timeout}s]")
        elif "stopped" in reply and code in (None, 130):
            code, more["hermes_interrupted"] = 130, True
            remarks.append("[Command interrupted]")
        elif "error" in reply or code is None:
            code = 125
            remarks.append(f"[hutch: {reply.get('error', 'no result')}]")
        elif reply.get("cwd"):
            more.update(cwd=reply["cwd"], cwd_observed=True)
            # A command that stayed put must not undo another's cd.
            if reply["cwd"] != tracked:
                self.cwd = reply["cwd"]
        if lost:
            self._credentials.forget()
        # Other output may be a file's content, so notices wait for the model's next command.
        if for_model:
            notices, lost = self._sandbox.take_notices()
            if reply.get("output_file"):
                notices.append(f"the whole output is in {reply['output_file']}")
            remarks += [f"[hutch: {notice}]" for notice in notices]
        if lost:
            more["environment_recreated"] = True
        output = reply.get("stdout", "") + reply.get("stderr", "")
        return _result("\n".join(filter(None, [output, *remarks])), code, **more)

    def _send_credential(self, target: str, content: bytes) -> None:
        # The agent's session could have redefined the tools that this uses.
        reply = self._sandbox.run(scripts.receive_file(target), "--session=hermes-credentials", stdin=content)
        if reply.get("exit_code") != 0:
            why = reply.get("error") or reply.get("stdout")
            self._sandbox.tell(f"cannot copy {target} into the sandbox: {why}", to_model=True)

    def get_temp_dir(self) -> str:
        return "/tmp"

    def fetch_file(self, remote_path: str, local_dest: Path, *, max_bytes: int) -> None:
        """Copies a regular file to the host."""
        path = scripts.quote(remote_path)
        result = self.execute(f"[ -f {path} ] && [ -r {path} ] && head -c {max_bytes + 1} <{path} | base64",
                              timeout=300)
        if result["returncode"]:
            raise hermes.error("FileFetchError", f"{remote_path!r} is not a readable file in the sandbox")
        try:
            content = base64.b64decode("".join(result["output"].split()), validate=True)
        except ValueError as e:
            raise hermes.error("FileFetchError", f"cannot read {remote_path!r} in the sandbox: {e}") from e
        if len(content) > max_bytes:
            raise hermes.error("FileFetchError", f"{remote_path!r} is over the limit of {max_bytes} bytes")
        Path(local_dest).write_bytes(content)

    def fetch_realpath(self, remote_path: str) -> str | None:
        result = self.execute(f"readlink -f -- {scripts.quote(remote_path)}")
        return None if result["returncode"] else str(result["output"]).removesuffix("\n")

    def cleanup(self, *, force_remove: bool = False) -> None:
        """Lets go of the sandbox, and removes a container that was this environment's alone.

        Hermes can take a long command for idleness, so removal waits for the last one to end.
        """
        with self._state:
            self._doomed |= self._private or force_remove
            self.cleanup_stops_processes = self._doomed
            self._remove_if_due()

    def wait_for_cleanup(self, timeout: float = 30) -> bool:
        """Ends the commands that are still running, as Hermes exits."""
        self._leaving.set()
        with self._state:
            return self._state.wait_for(lambda: not self._running, timeout)

    def _remove_if_due(self) -> None:
        if self._doomed and not self._running and not self._removed:
            self._removed = True
            if self._persistent:
                self._sandbox.call("stop")  # lets its processes finish writing
            if error := self._sandbox.call("rm").get("error"):
                logger.warning("hutch: %s", error)
        self._state.notify_all()


def _result(output: str, code: int, **more: Any) -> dict[str, Any]:
    # Hermes's guide says exit_code, and its callers read returncode.
    return {"output": output, "returncode": code, "exit_code": code, **more}
