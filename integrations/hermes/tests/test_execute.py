"""The contract of execute(), in one sandbox made from an existing Hermes home."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import standin
from standin import state, write


class Execute(standin.Case):
    @classmethod
    def setUpClass(cls):
        home = cls.home = standin.new_home(cls.addClassCleanup)
        write(home / "sandboxes/docker/default/home/notes", "home")
        write(home / "sandboxes/docker/default/workspace/work", "workspace")
        write(home / "skills/mail/SKILL.md", "---\nrequired_credential_files: [mail.json]\n---\n")
        for rel in ("mail.json", "own.json", "image_cache/a.png"):
            write(home / rel, rel)
        write(home / ".env", "FROM_FILE=file\nOPENAI_API_KEY=real\n")
        standin.configure(credential_files=["own.json"], docker_env={"FIXED": 1}, docker_forward_env=["FROM_FILE"])
        standin.create().execute("true", bounded_capture=True)

    def setUp(self):
        state.__init__(self.home)
        # Each chat of a gateway has a shell of its own in the profile's sandbox.
        self.env = standin.create("session:" + self.id())

    def typed(self, command, **options):
        return self.env.execute(command, bounded_capture=True, **options)

    def test_opens_what_the_docker_backend_had(self):
        write(self.home / "cache/documents/new", "new")
        files = "../notes /workspace/work mail.json own.json cache/images/a.png cache/documents/new"
        self.assertEqual(self.ok(self.env, "cd ~/.hermes; paste " + files),
                         "home\tworkspace\tmail.json\town.json\timage_cache/a.png\tnew")
        self.assertEqual(self.ok(self.env, "ls skills/mail; echo $FIXED $FROM_FILE $AI_AGENT"),
                         "SKILL.md\n1 file hermes-agent")
        for path in ("mail.json", "own.json", "skills/x", "cache/images/x"):
            self.assertIn("Read-only", self.env.execute(f"echo >{path}")["output"])
        self.ok(self.env, "echo back >/workspace/back")
        self.assertEqual((self.home / "sandboxes/docker/default/workspace/back").read_text(), "back\n")
        self.assertEqual(standin.hutch(self.home, "exec", "cat /workspace/back"), "back\n")
        self.assertEqual(standin.sandboxes(self.home), ["default"])

    def test_results_are_alike_for_the_model_and_the_tools(self):
        for bounded in (True, False):
            def run(command, **options):
                return self.env.execute(command, bounded_capture=bounded, **options)

            self.assertEqual(run("printf a; printf b >&2; printf 'c\\377'; cd /tmp; (exit 3)", cwd="~"), {
                "output": "abc\ufffd", "returncode": 3, "exit_code": 3, "cwd": "/tmp", "cwd_observed": True})
            self.assertEqual(run(f"export A='{bounded} é' B=1 # comment")["cwd"], "/tmp")
            run("unset B")
            self.assertEqual(run('echo "$A ${B-unset}"', cwd="/etc")["output"], f"{bounded} é unset\n")
            self.assertEqual(self.env.cwd, "/etc")
            for code in (124, 125, 130):
                self.assertEqual(run(f"echo is not running; exit {code}"), {
                    "output": "is not running\n", "returncode": code, "exit_code": code,
                    "cwd": "/etc", "cwd_observed": True})
            self.assertEqual(run("echo 'open")["returncode"], 2)
            self.assertEqual(run("printf %s '\r\n\udcff\ufeff' | od -An -tx1")["output"], " 0d 0a ff ef bb bf\n")
            self.assertEqual(run("wc -c <<<" + "x" * 200_000)["output"], "200001\n")

    def test_a_file_tools_script_may_exit_and_set_traps(self):
        script = "set -e; t=$(mktemp); trap 'rm -f $t; echo cleaned' EXIT; cat >$t; mv $t /tmp/{}; trap - EXIT"
        self.assertEqual(self.ok(self.env, script.format("written") + "; cat /tmp/written", stdin_data="new"), "new")
        result = self.env.execute(script.format("no/dir"), stdin_data="new")
        self.assertEqual((result["returncode"], result["output"].split()[-1]), (1, "cleaned"))
        self.assertEqual(self.typed("false; echo on")["output"], "on\n")

    def test_the_tools_and_the_model_keep_out_of_each_others_way(self):
        self.typed("alias cat='echo alias'; wc() { echo function; }; set -C; d=mine; export E=shared")
        tool = "umask 077; d=tool; echo $E >/tmp/f; echo $E >/tmp/f; cat /tmp/f; wc -l </tmp/f"
        self.assertEqual(self.ok(self.env, tool), "shared\n1")
        self.assertEqual(self.typed("umask; echo $d; cat; wc")["output"], "0022\nmine\nalias\nfunction\n")

    def test_a_deleted_directory_costs_one_command(self):
        self.typed("mkdir /tmp/gone; cd /tmp/gone; rmdir /tmp/gone")
        result = self.typed("touch /tmp/ran", cwd="/tmp/gone")
        self.assertEqual((result["returncode"], result["cwd"]), (126, "/root"))
        self.assertIn("/tmp/gone: No such file", result["output"])
        self.ok(self.env, "test ! -e /tmp/ran")

    def test_stdin(self):
        self.assertEqual(self.ok(self.env, "od -An -tx1", stdin_data="é\udcff\0\r\n"), " c3 a9 ff 00 0d 0a")
        self.assertEqual(self.ok(self.env, "wc -c", stdin_data="x" * 1_000_000), "1000000")
        self.assertEqual(self.ok(self.env, "cat", stdin_data=""), "")
        self.assertEqual(self.ok(self.env, "cat"), "")
        result = self.env.execute("cat >/tmp/half", stdin_data="\ud800")
        self.assertEqual(result["returncode"], 125)
        self.assertIn("surrogates", result["stdin_error"])
        self.ok(self.env, "test ! -e /tmp/half")

    def test_only_the_models_output_is_bounded(self):
        self.assertEqual(self.ok(self.env, "seq 300000").split(), [str(n + 1) for n in range(300000)])
        output = self.typed("seq 5000")["output"]
        self.assertLessEqual(len(output), 4000)
        self.assertRegex(output, r"(?s)^1\n2\n.*\n5000\n")
        self.assertEqual(self.ok(self.env, "wc -l <" + re.search(r"whole output is in (\S+)]", output)[1]), "5000")

    def test_a_timeout_ends_the_command(self):
        result = self.typed("setsid sleep 601 & sleep 601", timeout=0.5)
        self.assertEqual(result, {
            "output": "[Command timed out after 0.5s]", "returncode": 124, "exit_code": 124, "hermes_timed_out": True})
        self.assertFalse(self.sleeping(601))

    def test_an_interrupt_ends_the_command(self):
        state.interrupted = (self.home / "sandboxes/docker/default/workspace/started").exists
        result = self.typed("printf so-far; touch /workspace/started; sleep 602")
        state.interrupted = lambda: False
        self.assertEqual(result, {
            "output": "so-far\n[Command interrupted]", "returncode": 130, "exit_code": 130, "hermes_interrupted": True})
        self.assertFalse(self.sleeping(602))

    def sleeping(self, seconds):
        return f"sleep\0{seconds}\0" in self.env.execute("cat /proc/[0-9]*/cmdline")["output"]

    def test_killing_a_background_process_ends_its_work(self):
        launch = "true && ( nohup bash -lc 'sleep 603; true' >/tmp/hermes_bg_1.log 2>&1; true ) & echo $!"
        for kill in ("kill", "kill -9"):
            pid = self.ok(self.env, launch, rewrite_compound_background=False)
            self.eventually(lambda: self.sleeping(603))
            self.ok(self.env, f"kill -0 {int(pid)} 2>/dev/null")
            self.ok(self.env, f"{kill} {pid} 2>/dev/null")
            self.eventually(lambda: not self.sleeping(603))

    def test_commands_run_at_once(self):
        with ThreadPoolExecutor(6) as pool:
            waiting = pool.submit(self.ok, self.env, "touch /tmp/waits; until [ -e /tmp/go ]; do sleep 0.05; done")
            self.eventually(lambda: self.env.execute("test -e /tmp/waits")["returncode"] == 0)
            list(pool.map(lambda n: self.ok(self.env, f"export V{n}={n}", bounded_capture=n % 2 == 0), range(5)))
            self.typed("cd /usr; touch /tmp/go")
            waiting.result()
        self.assertEqual(self.ok(self.env, "echo $V0$V1$V2$V3$V4 $PWD"), "01234 /usr")

    def test_a_viewed_skill_gets_its_variables(self):
        show = "echo ${SKILL_TOKEN-none} ${OPENAI_API_KEY-none} ${OTHER-none}"
        with mock.patch.dict(os.environ, SKILL_TOKEN="one", OTHER="other"):
            self.assertEqual(self.ok(self.env, show), "none none none")
            state.passthrough = {"SKILL_TOKEN", "OPENAI_API_KEY", "*"}
            self.assertEqual(self.ok(self.env, show + "; export CHANGED=1"), "one none none")
            os.environ["SKILL_TOKEN"] = "two"
            self.assertEqual(self.ok(self.env, show), "two none none")
            state.passthrough = set()
            self.assertEqual(self.ok(self.env, show), "none none none")

    def test_a_profile_gets_only_its_own_secrets(self):
        state.passthrough, state.scope = {"MINE", "THEIRS"}, {"MINE": "mine"}
        first = {"MINE": "x", "THEIRS": "x", "FROM_FILE": "x", "TERMINAL_DOCKER_VOLUMES": '["/usr:/x"]'}
        with mock.patch.dict(os.environ, first, HERMES_HOME=str(standin.new_dir())):
            self.assertEqual(self.ok(self.env, "test ! -e /x && echo $MINE ${THEIRS-none} $FROM_FILE"),
                             "mine none file")

    def test_later_credential_files_are_copied(self):
        write(self.home / "skills/new/SKILL.md", "---\nrequired_credential_files: [new/token]\n---\n")
        state.credentials = ["new/token", "mail.json", ".env", "link"]
        (self.home / "link").symlink_to(".env")
        for text in ("first", "renewed"):
            write(self.home / "new/token", text)
            self.assertEqual(self.typed("cd ~/.hermes; cat new/token; stat -c ' %a' new/token")["output"],
                             text + " 600\n")
        self.ok(self.env, "test ! -e .env && test ! -e link")

    def test_fetch(self):
        self.ok(self.env, r"printf '\0\377' >'/tmp/a b'; ln -s 'a b' /tmp/link")
        self.assertEqual(self.env.fetch_realpath("/tmp/link"), "/tmp/a b")
        self.assertIsNone(self.env.fetch_realpath("/no/such"))
        copy = standin.new_dir() / "copy"
        for path, most in (("/tmp/link", 1), ("/dev/zero", 9), ("/none", 9)):
            self.assertRaises(standin.FileFetchError, self.env.fetch_file, path, copy, max_bytes=most)
        self.env.fetch_file("/tmp/link", copy, max_bytes=2)
        self.assertEqual(copy.read_bytes(), b"\0\xff")

    def test_hutchs_own_failure_is_a_result(self):
        with mock.patch.dict(os.environ, HUTCH_MEMORY="lots"):
            result = self.typed("true")
        self.assertEqual(result["returncode"], 125)
        self.assertIn("HUTCH_MEMORY", result["output"])

    def test_cleanup_leaves_the_sandbox_and_the_shell(self):
        self.assertTrue(self.env._persistent)
        self.typed("touch /tmp/kept; export KEPT=yes")
        self.env.cleanup()
        self.assertFalse(self.env.cleanup_stops_processes)
        self.assertEqual(self.ok(standin.create("session:" + self.id()), "test -e /tmp/kept && echo $KEPT"), "yes")
        self.assertEqual(self.ok(standin.create("session:another"), "echo ${KEPT-no}"), "no")
