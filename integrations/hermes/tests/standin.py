"""A stand-in for the parts of Hermes that the plug-in uses, and the tests' helpers.

hermes_test.go supplies the binary, the engine and the image through HUTCH_* variables.
"""

import abc
import importlib.util
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import types
import unittest
from pathlib import Path


class State:
    """What the stand-in answers."""

    def __init__(self, home):
        self.home = home
        self.terminal = {}
        self.passthrough = set()
        self.credentials = []
        self.overrides = {}
        self.scope = None
        self.interrupted = lambda: False


class TerminalEnvironmentProvider(abc.ABC):
    @abc.abstractmethod
    def is_available(self):
        pass

    @abc.abstractmethod
    def create_environment(self, *, cwd, timeout, task_id="default", image=None, container_config=None, **kwargs):
        pass


class EnvironmentConnectionError(RuntimeError):
    pass


class FileFetchError(RuntimeError):
    pass


def module(name, **members):
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(members)


state = State(None)
module("agent.terminal_env_provider", TerminalEnvironmentProvider=TerminalEnvironmentProvider)
module("agent.secret_scope", is_multiplex_active=lambda: state.scope is not None,
       current_secret_scope=lambda: state.scope)
module("hermes_constants", get_hermes_home=lambda: state.home)
module("hermes_cli.config", read_raw_config=lambda: {"terminal": state.terminal})
module("tools.credential_files", get_credential_file_mounts=lambda: [
    {"host_path": str(state.home / rel), "container_path": "/root/.hermes/" + rel} for rel in state.credentials])
module("tools.env_passthrough", get_all_passthrough=lambda: state.passthrough)
module("tools.environments.base", EnvironmentConnectionError=EnvironmentConnectionError, FileFetchError=FileFetchError)
module("tools.interrupt", is_interrupted=lambda: state.interrupted())
module("tools.terminal_tool", resolve_task_overrides=lambda task: state.overrides.get(task, {}),
       register_task_env_overrides=lambda task, overrides: state.overrides.update({task: overrides}))
module("tools.tool_output_limits", get_max_bytes=lambda: 4000)
logging.disable(logging.WARNING)


def load_plugin():
    """Imports the directory as Hermes's loader does: by its path, and under another name."""
    directory = Path(__file__).parent.parent / "hutch"
    module("hermes_plugins", __path__=[])
    spec = importlib.util.spec_from_file_location(
        "hermes_plugins.hutch", directory / "__init__.py", submodule_search_locations=[str(directory)])
    plugin = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(plugin)
    providers, hooks = [], {}
    plugin.register(types.SimpleNamespace(
        register_terminal_environment_provider=providers.append, register_hook=hooks.__setitem__))
    return providers[0], hooks


provider, hooks = load_plugin()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def new_dir():
    return Path(tempfile.mkdtemp()).resolve()


def hutch(home, *args, **variables):
    argv = [os.environ["HUTCH_BINARY"], "--config", home / "config.yaml", *args]
    env = {**os.environ, "HERMES_HOME": str(home), **variables}
    return subprocess.run(argv, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def sandboxes(home):
    return [info["name"] for info in json.loads(hutch(home, "ls", "--json"))]


def new_home(add_cleanup, home=None):
    """Starts Hermes afresh in a home, whose sandboxes are removed afterwards."""
    home = home or new_dir()
    home.mkdir(parents=True, exist_ok=True)
    state.__init__(home)
    os.environ["HERMES_HOME"] = str(home)
    add_cleanup(lambda: (names := sandboxes(home)) and hutch(home, "rm", *names))
    return home


def configure(**terminal):
    state.terminal = {"backend": "hutch", **terminal}
    write(state.home / "config.yaml", json.dumps({"terminal": state.terminal}))


def create(task_id="default", cwd="/root"):
    """Calls the provider as Hermes does, which passes no list or map of the Docker backend's."""
    config = {key: value for key, value in state.terminal.items() if not isinstance(value, (list, dict))}
    return provider.create_environment(
        cwd=cwd, timeout=60, task_id=task_id, image="", container_config=config, from_a_later_release=1)


class Case(unittest.TestCase):
    def ok(self, env, command, **options):
        result = env.execute(command, **options)
        self.assertEqual((result["returncode"], result["exit_code"]), (0, 0), result)
        return result["output"].removesuffix("\n")

    def eventually(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline, "gave up waiting")
            time.sleep(0.05)
