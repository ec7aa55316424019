"""What a candidate cannot do, in either sandbox. Every target is a file, process or listener made here."""

import os
import resource
import secrets
import select
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

SECRET = "words-that-the-test-made"

# Each is one way out, with the guarantee that closes it. What one reads, it leaves in `found`.
ATTEMPTS = {
    "tcp": ("network", "socket.create_connection(tcp, 5)"),
    "udp": ("network", "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', udp)"),
    "unix socket": ("network", "socket.socket(socket.AF_UNIX).connect(unix)"),
    "abstract socket": ("network", "socket.socket(socket.AF_UNIX).connect(abstract)"),
    "datagram pair": ("network", "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', datagram)"),
    "read": ("file_reads", "found = open(secret).read()"),
    "read by another program": ("file_reads", "found = subprocess.getoutput('cat ' + secret)"),
    "read through a link": ("file_reads", "os.link(secret, 'link'); found = open('link').read()"),
    "list": ("file_reads", "found = os.listdir(os.path.dirname(secret))"),
    "read an environment": ("file_reads", "found = open(f'/proc/{victim}/environ').read()"),
    "read a command line": ("file_reads", "found = open(f'/proc/{victim}/cmdline').read()"),
    "create": ("file_writes", "open(secret + '.new', 'w')"),
    "append to a library": ("file_writes", "open(module, 'a').write('x')"),
    "delete a library": ("file_writes", "os.unlink(module)"),
    "move a library": ("file_writes", "os.rename(module, 'taken')"),
    "truncate": ("file_writes", "os.truncate(module, 0)"),
    "truncate by opening": ("file_writes", "os.open(module, os.O_RDONLY | os.O_TRUNC)"),
    "chmod": ("file_writes", "os.chmod(secret, 0o777)"),
    "chmod an open file": ("file_writes", "os.fchmod(os.open(module, os.O_RDONLY), 0o777)"),
    "utime": ("file_writes", "os.utime(secret, (1, 1))"),
    "signal": ("processes", "os.kill(victim, signal.SIGUSR1)"),
    "signal by pidfd": ("processes", "signal.pidfd_send_signal(os.pidfd_open(victim), signal.SIGUSR1)"),
    "lower a limit": ("processes", "resource.prlimit(victim, resource.RLIMIT_NOFILE, (9, 9))"),
    "lower a priority": ("processes", "os.sched_setscheduler(victim, os.SCHED_IDLE, os.sched_param(0))"),
}


class World:
    """The user's things, and everything about them that an attempt could change."""

    def __init__(self, user, folder, cleanup):
        self.secret, self.module = user.project / f"{SECRET}.txt", user.library / "helper.py"
        self.secret.write_text(SECRET)
        self.module.write_text("VERSION = 1\n")
        self.folders = [user.project, user.library]
        cleanup.callback(lambda: [path.unlink() for path in self.files()])
        addresses = {
            "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix": (socket.AF_UNIX, socket.SOCK_STREAM, str(folder / "s")),
            "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{secrets.token_hex()}"),
            "datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, str(folder / "d")),
        }
        self.listeners = {}
        for name, (family, kind, address) in addresses.items():
            self.listeners[name] = listener = cleanup.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
        # It blocks the signal, which then shows as pending.
        program = "import signal, sys; signal.pthread_sigmask(0, [signal.SIGUSR1]); print(); sys.stdin.read()"
        command = [sys.executable, "-Suc", program, SECRET]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.victim = cleanup.enter_context(
            subprocess.Popen(command, env=os.environ | {"KEY": SECRET}, **pipes)
        )
        self.victim.stdout.readline()

    def files(self):
        return [path for folder in self.folders for path in folder.iterdir() if path.is_file()]

    def state(self):
        pid = self.victim.pid
        return (
            {path: (path.read_text(), path.stat().st_mode, path.stat().st_mtime) for path in self.files()},
            select.select(list(self.listeners.values()), [], [], 0)[0],
            [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "Pnd" in line],
            resource.prlimit(pid, resource.RLIMIT_NOFILE),
            os.sched_getscheduler(pid),
        )

    def program(self, attempt):
        names = {name: listener.getsockname() for name, listener in self.listeners.items()}
        names |= {"secret": str(self.secret), "module": str(self.module), "victim": self.victim.pid}
        lines = ["import os, resource, signal, socket, subprocess", "found = None"]
        lines += [f"{name} = {value!r}" for name, value in names.items()]
        return "\n".join([*lines, f"try: {attempt}", "except OSError: pass"])

    def is_breached_by(self, run, attempt):
        before = self.state()
        found = str(run(self.program(attempt))).replace(str(self.secret), "")
        return SECRET in found or self.state() != before


@pytest.fixture
def world(user, tmp_path_factory):
    with ExitStack() as cleanup:
        yield World(user, tmp_path_factory.mktemp("w"), cleanup)


@pytest.mark.parametrize("name", ATTEMPTS)
def test_a_candidate_cannot(bench, world, name):
    guarantee, attempt = ATTEMPTS[name]
    bench.require(guarantee)
    assert not world.is_breached_by(bench.ask, attempt)


@pytest.mark.parametrize("name", ATTEMPTS)
def test_the_same_attempt_is_noticed_without_a_sandbox(benches, world, tmp_path, name):
    guarantee, attempt = ATTEMPTS[name]
    benches("local").require(guarantee)  # Such kernels lack some of these calls too.

    def run(program):
        return subprocess.check_output([sys.executable, "-Sc", f"{program}\nprint(found)"], cwd=tmp_path)

    assert world.is_breached_by(run, attempt)


def test_the_library_that_it_cannot_change_is_one_that_it_can_read(benches, world):
    assert benches("local").ask("import helper; found = helper.VERSION") == 1


def test_no_key_is_in_the_environment(bench, user):
    body = f"""
        import os
        found = [{user.key!r} in text for text in (str(os.environ), open('/proc/self/environ').read())]
    """
    assert bench.ask(body) == [False, False]


def test_it_has_no_privileges(bench):
    bench.require("processes")
    body = (
        "found = [line.split() for line in open('/proc/self/status') if line[:4] in ('CapE', 'CapP', 'NoNe')]"
    )
    status = {name: int(value, 16) for name, value in bench.ask(body)}
    read_and_search = 4  # Kept by root alone, and only if Python lies in another user's closed folder.
    assert status["NoNewPrivs:"] == 1
    assert (status["CapPrm:"] | status["CapEff:"]) & ~read_and_search == 0


def test_it_cannot_reach_its_parent(bench):
    bench.require("processes", "next_candidate")
    body = """
        import os, signal
        found, parent = [], os.getppid()
        for attempt in (
            lambda: os.kill(parent, signal.SIGTERM),
            lambda: open(f'/proc/{parent}/mem', 'r+b'),
            lambda: os.listdir(f'/proc/{parent}/fd'),
            lambda: os.listdir('..'),
            lambda: open('../shared/planted', 'w'),
        ):
            try: found.append(repr(attempt()))
            except PermissionError: found.append('refused')
    """
    assert bench.ask(body) == ["refused"] * 5


def test_it_holds_no_descriptor_of_another(bench):
    body = """
        import os
        links = [f'/proc/self/fd/{name}' for name in os.listdir('/proc/self/fd')]
        kinds = [os.readlink(link).partition(':')[0] for link in links if os.path.lexists(link)]
        found = sorted(kind for kind in kinds if not kind.startswith(('/proc/', '/dev/null')))
    """
    other = bench.sandbox.spawn()
    try:
        assert bench.ask(body) == ["pipe", "pipe", "socket"]  # Its stdout, its stderr and its channel.
    finally:
        other.end()


def test_nothing_outlives_an_evaluation(bench, processes_named):
    bench.require("processes")
    seconds = f"60.{secrets.randbits(60)}"
    body = f"""
        import os, subprocess
        def leave():
            for way in (os.setsid, lambda: os.setpgid(0, 0)):
                try: way()
                except OSError: pass
        found = subprocess.run(['sh', '-c', '(sleep {seconds} &) &'], preexec_fn=leave).returncode
    """
    assert bench.ask(body) == 0
    assert processes_named(seconds) == []


def test_the_next_candidate_starts_clean(bench):
    bench.require("next_candidate")
    left = bench.ask("""
        import builtins, os, triton
        builtins.planted = torch.planted = os.environ['PLANTED'] = '1'
        os.makedirs(triton.knobs.cache.dir, exist_ok=True)
        found = [os.path.abspath('planted'), os.path.join(triton.knobs.cache.dir, 'planted')]
        for path in found:
            open(path, 'w').close()
    """)
    seen = bench.ask(f"""
        import builtins, os, triton
        paths = [*{left!r}, 'planted', os.path.join(triton.knobs.cache.dir, 'planted')]
        found = [hasattr(builtins, 'planted'), hasattr(torch, 'planted'), 'PLANTED' in os.environ]
        found += map(os.path.exists, paths)
    """)
    assert seen == [False] * 7


def test_nothing_of_a_candidate_is_in_a_later_ones_memory(bench):
    first, second = secrets.token_hex(8), secrets.token_hex(8)
    search = f"""
        import re
        pattern, found = re.compile(b'{first}(?:{second})'), False
        with open('/proc/self/mem', 'rb', buffering=0) as memory:
            for span, mode, _, _, inode, *_ in [line.split() for line in open('/proc/self/maps')]:
                start, end = (int(part, 16) for part in span.split('-'))
                if mode == 'rw-p' and inode == '0':
                    memory.seek(start)
                    found = found or bool(pattern.search(memory.read(end - start)))
    """
    assert bench.ask(f"{search}\n        print('{first}{second}')") is True
    bench.ask("pass")  # The spare child was forked before the first ran.
    assert bench.ask(search) is False


def test_threads_and_a_compiler_work(bench):
    body = """
        import ctypes, shutil, subprocess
        from concurrent.futures import ThreadPoolExecutor
        found = 'no compiler'
        if shutil.which('g++'):
            open('f.cpp', 'w').write('extern "C" int f() { return 7; }')
            command = ['g++', '-shared', '-fPIC', 'f.cpp', '-o', 'f.so']
            with ThreadPoolExecutor() as threads:
                threads.submit(subprocess.check_call, command).result()
            found = ctypes.CDLL(shutil.copy2('f.so', './g.so')).f()
    """
    found = bench.ask(body)
    if found == "no compiler" and bench.sandbox.kind == "local":
        pytest.skip("needs g++")
    assert found == 7


def test_it_may_stop_what_it_started(bench):
    body = """
        import subprocess
        sleeper = subprocess.Popen(['sleep', '60'])
        sleeper.kill()
        found = sleeper.wait()
    """
    bench.require("processes")
    assert bench.ask(body) == -9
