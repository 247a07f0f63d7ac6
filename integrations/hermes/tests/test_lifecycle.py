"""Which container serves a task, and when it is replaced or removed."""

import contextlib
import logging
from concurrent.futures import ThreadPoolExecutor

import standin
from standin import configure, create, sandboxes, state, write


class Lifecycle(standin.Case):
    def setUp(self):
        self.home = standin.new_home(self.addCleanup)

    def test_changed_settings_never_shut_the_user_out(self):
        data = write(standin.new_dir() / "file", "data").parent
        volume = [f"{data}:/data"]
        configure(docker_volumes=volume)
        env = create()
        self.ok(env, "cp /data/file /workspace/kept")

        configure()
        result = env.execute("test ! -e /data/file && echo once >>/root/count && cat /workspace/kept")
        self.assertEqual((result["output"], result["environment_recreated"]), ("data", True))
        result = env.execute("cat /root/count", bounded_capture=True)
        self.assertRegex(result["output"], r"^once\n\n(?s:.*)settings changed \(volumes \(drops [^;]*\)\), so")
        self.assertTrue(result["environment_recreated"])
        self.assertNotIn("environment_recreated", env.execute("true", bounded_capture=True))

        # Another Hermes insists on the volume, and keeps the container.
        standin.hutch(self.home, "exec", "--recreate", "touch /tmp/theirs", HUTCH_VOLUMES=volume[0])
        self.assertEqual(self.ok(env, "test ! -e /data/file && test ! -e /tmp/theirs && cat /workspace/kept"), "data")
        self.assertEqual(standin.hutch(self.home, "exec", "ls /tmp/theirs", HUTCH_VOLUMES=volume[0]), "/tmp/theirs\n")

    def test_no_config_file_and_a_stopped_container(self):
        env = create()
        self.ok(env, "echo kept >file")
        standin.hutch(self.home, "stop", "default")
        result = env.execute("cat /root/file")
        self.assertEqual((result["output"], result["environment_recreated"]), ("kept\n", True))
        env.cleanup(force_remove=True)
        self.assertEqual(sandboxes(self.home), [])
        self.assertEqual((self.home / "sandboxes/docker/default/home/file").read_text(), "kept\n")

    def test_the_operators_notices_go_to_the_log(self):
        logging.disable(logging.NOTSET)
        self.addCleanup(logging.disable, logging.WARNING)
        configure(docker_imgae="misspelt", docker_persist_across_processes=False)
        with self.assertLogs("hermes_plugins.hutch") as log:
            for env in create(), create():
                self.assertEqual(self.ok(env, "echo hi", bounded_capture=True), "hi")
        self.assertRegex("\n".join(log.output), r'(?s)did you mean "docker_image".*are shared with')

    def test_the_model_hears_what_became_of_its_commands(self):
        write(self.home / "config.yaml", "terminal: {container_memory: 64}\nproxy: {enabled: true}\n")
        env = create()
        request = "GET / HTTP/1.0\\r\\nHost: refused.test\\r\\n\\r\\n"
        for command, notice in {
            f"exec 3<>/dev/tcp/refused.test/80; printf '{request}' >&3; cat <&3": "hutch refused refused.test",
            "head -c 1G /dev/zero | tail -n 1": "a process was killed",
        }.items():
            output = env.execute(f"({command}) >/dev/null 2>&1", bounded_capture=True)["output"]
            output += env.execute("true", bounded_capture=True)["output"]
            self.assertIn("[hutch: " + notice, output)

    def test_a_container_for_one_process_with_the_project_mounted(self):
        project = write(standin.new_dir() / "src/file", "source").parent.parent
        configure(docker_persist_across_processes=False, docker_mount_cwd_to_workspace=True)
        with contextlib.chdir(project):
            env = create()
        self.assertEqual((env.cwd, env.host_cwd, env.host_cwd_mount), ("/workspace", str(project), "/workspace"))
        self.assertEqual(self.ok(env, "cp file /tmp; cp file /root; pwd", cwd=str(project / "src")), "/workspace/src")
        self.assertEqual(self.ok(env, "cat /tmp/file"), "source")
        env.cleanup()
        self.assertEqual(sandboxes(self.home), [])
        self.assertEqual((self.home / "sandboxes/docker/default/home/file").read_text(), "source")

    def test_a_session_container_goes_once_its_commands_have_ended(self):
        configure(container_persistent=False, docker_mount_cwd_to_workspace=True)
        env = create("chat-1")
        self.assertEqual((env._persistent, env._session_scoped), (False, True))
        self.assertEqual(self.ok(env, "ls /workspace"), "")
        with ThreadPoolExecutor() as pool:
            running = pool.submit(env.execute, "touch /tmp/started; sleep 600")
            self.eventually(lambda: env.execute("test -e /tmp/started")["returncode"] == 0)
            env.cleanup()
            self.assertEqual(len(sandboxes(self.home)), 1)
            self.assertTrue(env.wait_for_cleanup(timeout=60))
            self.assertEqual(running.result()["returncode"], 130)
        self.assertRaises(RuntimeError, env.execute, "true")
        self.assertEqual(sandboxes(self.home), [])
        self.assertFalse((self.home / "sandboxes").exists())

    def test_two_homes_with_one_key_share_a_container(self):
        configure(container_persistent=False, docker_shared_container_key="team")
        env = create()
        self.assertEqual((env._persistent, env._session_scoped), (False, False))
        self.ok(env, "echo first >/tmp/file")
        env.cleanup()
        state.home = standin.new_dir()
        configure(container_persistent=False, docker_shared_container_key="team")
        self.assertEqual(self.ok(create(), "cat /tmp/file"), "first")
