"""gdb and strace work inside, on a restored sandbox, and leave nothing that a checkpoint minds."""

import pytest

import deltabox
from conformance.requirements import system_program
from support import PATIENCE, execute, output, read_until, value, wait_until

PROGRAM = r"""
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int counter = 41;

void *change(void *unused) {
    struct stat status;
    long result;
    /* As a language's own runtime makes a call: stat, from no C library. */
    __asm__ volatile("syscall; cmp $-4095, %%rax"
                     : "=a"(result) : "a"(4), "D"("file"), "S"(&status) : "rcx", "r11", "memory");
    printf("%lu:%lu\n", status.st_dev, status.st_ino);
    write(open("file", O_WRONLY | O_APPEND), "more", 4);
    printf("%d\n", rename("old", "new"));
    return NULL;
}

int main(int count, char **words) {
    pthread_t thread;
    if (count > 1) {
        while (getchar() != EOF)
            dprintf(1, "%d\n", counter);
        return 0;
    }
    pthread_create(&thread, NULL, change, NULL);
    return pthread_join(thread, NULL);
}
"""
DEBUGGERS = {"strace": "strace -f -o /tmp/trace", "gdb": "gdb -nx -batch-silent -ex run"}


@pytest.fixture
def box(box):
    """Its files are in a lower layer, where they need the shim."""
    for name in ("gcc", *DEBUGGERS):
        system_program(name)
    box.files.write("program.c", PROGRAM)
    output(box, "gcc -g -pthread program.c -o dynamic && gcc -g -pthread -static program.c -o static")
    output(box, "mkdir -p old/inner; echo -n some > file; ln file link")
    box.rollback(box.checkpoint())
    return box


def may_attach(box):
    if output(box, "cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0") != "0\n":
        pytest.skip("this host's Yama lets a debugger trace only its own children")


def test_a_debugged_program_sees_the_same_files(box):
    start, identity = box.checkpoint(), output(box, "stat -c %d:%i file")
    for debugger in DEBUGGERS.values():
        for program in ("dynamic", "static"):
            box.rollback(start)
            assert output(box, f"{debugger} ./{program}") == f"{identity}0\n", (debugger, program)
            box.rollback(box.checkpoint())
            assert output(box, "cat link; ls new") == "somemoreinner\n", (debugger, program)


def test_gdb_stops_a_program_and_a_checkpoint_is_possible_after_its_end(box):
    gdb = box.start("gdb -nx -quiet ./dynamic")
    gdb.send("break change\nrun\nprint counter + 1\n")
    read_until(gdb, "$1 = 42\n(gdb) ")
    with pytest.raises(deltabox.UnsupportedState, match=r"\(dynamic\) has a tracer attached, such as gdb"):
        box.checkpoint()
    gdb.send("continue\nprint $_exitcode\n")
    read_until(gdb, "$2 = 0\n(gdb) ")
    idle = box.checkpoint()
    (fork,) = idle.fork()
    with fork:
        assert fork.files.exists("new")
    box.rollback(idle)
    gdb.send("run\nprint counter\n")
    read_until(gdb, "$3 = 41\n(gdb) ")


def test_what_gdb_has_changed_is_kept_and_rolled_back(box):
    may_attach(box)
    program = box.start("exec ./dynamic serve")

    def counter():
        program.send("?")
        return int(read_until(program, "\n"))

    assert counter() == 41
    before = box.checkpoint()
    box.rollback(before)
    output(box, f"gdb -nx -batch -p {program.pid} -ex 'set var counter = 7'")
    after = box.checkpoint()
    for checkpoint, expected in [(before, 41), (after, 7)]:
        box.rollback(checkpoint)
        assert counter() == expected


def test_other_processes_are_served_meanwhile(box):
    execute(box, "import mmap, os; shown = mmap.mmap(os.open('link', os.O_RDONLY), 0, prot=mmap.PROT_READ)")
    traced = box.start("exec strace -o /dev/null sh -c 'cd old/inner; echo in; read line; ls ..'")
    read_until(traced, "in\n")
    execute(box, "os.write(os.open('file', os.O_WRONLY), b'SOME'); os.rename('src', 'source')")
    assert value(box, "shown[:]") == b"SOME"
    # Nothing can move the working directory of a traced process.
    assert "cross-device" in box.run_code("os.rename('old', 'new')").error.value
    traced.send("\n")
    assert traced.wait(PATIENCE) == 0 and traced.read() == "inner\n"
    execute(box, "os.rename('old', 'new')")


def test_a_program_cannot_reserve_the_addresses_of_the_stub(box):
    """V8 asks for the first 4 GiB, from the lowest address that it can get."""
    source = """
#include <stdio.h>
#include <sys/mman.h>
int main(void) {
    for (char *at = 0; at <= (char *)(1 << 20); at += 4096) {
        char *got = mmap(at, (char *)(1L << 32) - at, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (got == at)
            break;
        munmap(got, (char *)(1L << 32) - at);
    }
    puts("ready"), fflush(stdout);
    return getchar();
}
"""
    output(box, "gcc -x c -pie -fPIE - -o reserver", stdin=source)
    program = box.start("exec ./reserver")
    read_until(program, "ready\n")
    box.rollback(box.checkpoint())
    program.send("*")
    assert wait_until(program.poll) == ord("*")
