"""One hutch sandbox, kept in line with the user's settings."""

import logging
import os
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from . import binary, hermes
from .plan import Plan, digest

logger = logging.getLogger(__name__)

# Every notice of a container that was replaced or restarted says this.
_LOSS = re.compile(r"processes (and jobs )?are gone")
_REFUSAL = re.compile(r'the sandbox ".*" was made with other settings: (.*); leave the setting out', re.DOTALL)

# Notices of what became of the model's own commands and files. The rest are about
# the settings or the engine, which are the operator's to change, and are only logged.
_FOR_MODEL = re.compile("|".join([
    r"^hutch (refused|could not|withheld) ", r"^a program could not reach the network", r"^a server in the sandbox",
    r"^a process was killed", r"^the sandbox had reached its pids limit", r"^not all of the output was saved",
    r"^the session's directory", r"changes to the session were not kept", r"starts? afresh", r"^a login profile",
    r"have been put back", r"^files from memory", r"^a mount now covers files",
]))

# Notices whose advice is a flag of hutch's. The plug-in reports a timeout, and copies late files in.
_ABOUT_FLAGS = ("the command timed out", "not mounted, because the container is older")


class Sandbox:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._name = plan.name
        self._changing = threading.Lock()
        self._refusals: set[str] = set()
        self._lock = threading.Lock()  # guards what follows
        self._logged: set[str] = set()
        self._for_model: list[str] = []
        self._lost = False

    def call(self, verb: str, *args: str) -> dict[str, Any]:
        """Calls a subcommand that takes the sandbox's name as its argument."""
        return self._call([verb, *args, "--", self._name])

    def _call(self, args: Sequence[str], **options: Any) -> dict[str, Any]:
        plan = self._plan
        env = {**hermes.variables(plan.home), **plan.settings}
        if names := hermes.passthrough():
            # As passthrough, a name that a skill chose meets hutch's list of secrets too.
            own = re.findall(r"[\w*?]+", env.get("HUTCH_PASSTHROUGH_ENV", ""))
            env["HUTCH_PASSTHROUGH_ENV"] = "[" + ", ".join(f'"{name}"' for name in own + names) + "]"
        cwd = plan.directory if os.path.isdir(plan.directory) else str(plan.home)
        if cwd != plan.directory and plan.mounts_cwd:
            return {"error": f"the mounted directory {plan.directory} is gone; start Hermes in another"}
        return binary.call([args[0], "--config", str(plan.home / "config.yaml"), *args[1:]], env, cwd=cwd, **options)

    def run(
        self, script: str, *flags: str, stdin: bytes | None = None, stop: Callable[[], bool] = hermes.interrupted,
    ) -> dict[str, Any]:
        """Runs a script at most once. The reply has "lost" if the container is not as it was."""
        def attempt(text: str, *args: str, stdin: bytes | None = None) -> dict[str, Any]:
            return self._call(["exec", "--name=" + self._name, "--reuse", "--json", "--merge", *args],
                              script=encode(text), stdin=stdin, stop=stop)

        reply = attempt(script, *flags, stdin=stdin)
        notices: list[str] = []
        if _refused(reply):
            with self._changing:
                # Another thread may have seen to it meanwhile.
                reply = attempt(":")
                if changes := _refused(reply):
                    reply, notices = self._follow(changes, attempt)
            if "error" not in reply and "stopped" not in reply:
                notices += reply.get("notices") or []
                reply = attempt(script, *flags, stdin=stdin)
        for notice in notices + (reply.get("notices") or []):
            if not notice.startswith(_ABOUT_FLAGS):
                loss = bool(_LOSS.search(notice))
                self.tell(notice, to_model=loss or bool(_FOR_MODEL.search(notice)))
                reply["lost"] = loss or reply.get("lost", False)
        return reply

    def _follow(self, changes: str, attempt: Callable[..., dict[str, Any]]) -> tuple[dict[str, Any], list[str]]:
        """Gets a container with the settings as they are now. No command runs under the old ones."""
        if changes in self._refusals:
            # Someone has put the old ones back. Replacing it again would go on for ever.
            self._name = f"{self._plan.base}@{digest(self._plan.home, changes)}"
            reply = attempt(":")
            notice = (f"another Hermes uses this sandbox with other settings ({changes}), so this one moved to "
                      f"{self._name}, which has the same persistent files; its earlier processes are gone")
            if not _refused(reply):
                return reply, [notice]
        reply = attempt(":", "--recreate")
        if "error" in reply:
            return reply, []
        self._refusals.add(changes)
        return reply, [f"the settings changed ({changes}), so the container was replaced: /root and /workspace "
                       "are kept, but installed packages, other files, exports and processes are gone"]

    def tell(self, notice: str, *, to_model: bool) -> None:
        """Logs a notice for the operator, and may keep it for the model too.

        hutch repeats a standing notice with each call, and only the first counts.
        """
        loss = bool(_LOSS.search(notice))
        with self._lock:
            if (loss or notice not in self._logged) and notice not in self._for_model:
                logger.warning("hutch: %s", notice)
                self._logged.add(notice)
                if to_model:
                    self._for_model.append(notice)
            self._lost |= loss

    def take_notices(self) -> tuple[list[str], bool]:
        """The model's notices since the last time, and whether any is of a loss."""
        with self._lock:
            taken = self._for_model, self._lost
            self._for_model, self._lost = [], False
        return taken


def _refused(reply: dict[str, Any]) -> str | None:
    """The changed settings for which hutch has not started a command, if that is what happened."""
    refusal = _REFUSAL.match(reply.get("error", ""))
    return refusal[1] if refusal else None


def encode(text: str) -> bytes:
    """Gives back the bytes that Python decoded as surrogate escapes."""
    return text.encode("utf-8", "surrogateescape")
