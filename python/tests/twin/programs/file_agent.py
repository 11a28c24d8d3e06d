"""Does file operations in its working directory, and reports all that it can see there.

Run as a program, it takes a JSON line `[function, arguments...]` and answers with one.
"""

import contextlib
import ctypes
import errno
import json
import mmap
import os
import stat
import sys
import time
import zlib

PAGE = mmap.PAGESIZE
MAPPED_PAGES = 3
AT_FDCWD, RENAME_EXCHANGE, CLOCK_REALTIME_COARSE = -100, 2, 5

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_ssize_t
descriptors, mappings, pinned = {}, {}, {}


def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), "")
    return result


def identity(status):
    return f"{status.st_dev}:{status.st_ino}"


@contextlib.contextmanager
def opened(path, flags):
    fd = os.open(path, flags | os.O_NONBLOCK, 0o644)
    try:
        yield fd
    finally:
        os.close(fd)


def resolved(target):
    """A target is a path, or the number of a held descriptor."""
    if isinstance(target, str):
        return target
    if target not in descriptors:
        raise OSError(errno.EBADF, "")
    return descriptors[target]


def pattern(seed, size):
    """It has no zero byte."""
    return (bytes(range(1, 252)) * (size // 251 + 2))[seed % 251 :][:size]


class Mapping:
    """A shared one that keeps no descriptor. The kernel does the copying, so a page past the end gives no SIGBUS."""

    def __init__(self, fd, writable):
        protection = mmap.PROT_READ | writable * mmap.PROT_WRITE
        self.address = checked(libc.mmap(None, MAPPED_PAGES * PAGE, protection, mmap.MAP_SHARED, fd, ctypes.c_long(0)))
        self.file, self.writable = identity(os.fstat(fd)), writable

    def _bytes(self, offset, size):
        return (ctypes.c_char * size).from_address(self.address + offset)

    def read(self, offset, size):
        """Each read has its own pipe: on Linux 6.1 a write that faults still takes one of a pipe's 16 slots."""
        from_pipe, to_pipe = os.pipe()
        try:
            return os.read(from_pipe, os.write(to_pipe, self._bytes(offset, size)))
        except OSError as error:
            assert error.errno == errno.EFAULT, error
            return b""
        finally:
            os.close(from_pipe)
            os.close(to_pipe)

    def store(self, offset, byte):
        """A zero may lie past the file's end, where what a store does is undefined."""
        if self.writable and any(self.read(offset, 1)):
            self._bytes(offset, 1)[0] = byte

    def unmap(self):
        libc.munmap(ctypes.c_void_p(self.address), MAPPED_PAGES * PAGE)


class Operations:
    mkdir, rmdir, unlink, rename, mkfifo = os.mkdir, os.rmdir, os.unlink, os.rename, os.mkfifo

    def create(path, seed, size):
        with opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
            os.write(fd, pattern(seed, size))

    def write(target, offset, seed, size):
        if isinstance(target, int):
            os.pwrite(resolved(target), pattern(seed, size), offset)
        else:
            with opened(target, os.O_WRONLY) as fd:
                os.pwrite(fd, pattern(seed, size), offset)

    def truncate(target, size):
        """File systems differ on whether truncating to the same size is a change."""
        if os.stat(resolved(target)).st_size != size:
            os.truncate(resolved(target), size)

    def link(target, path):
        if isinstance(target, int):
            # Python calls linkat only if it is given a directory, which an absolute path then ignores.
            os.link(f"/proc/self/fd/{resolved(target)}", path, src_dir_fd=0, follow_symlinks=True)
        else:
            os.link(target, path, follow_symlinks=False)

    def symlink(path, text):
        os.symlink(text, path)

    def exchange(first, second):
        checked(libc.renameat2(AT_FDCWD, first.encode(), AT_FDCWD, second.encode(), RENAME_EXCHANGE))

    def chmod(target, mode):
        os.chmod(resolved(target), mode)

    def utime(target, nanoseconds):
        os.utime(resolved(target), ns=(nanoseconds, nanoseconds))

    def setxattr(target, name, text):
        os.setxattr(resolved(target), name, text.encode())

    def removexattr(target, name):
        os.removexattr(resolved(target), name)

    def hold(path, number, writable):
        descriptors[number] = os.open(path, os.O_NONBLOCK | (os.O_RDWR if writable else os.O_RDONLY))

    def tmpfile(directory, number, seed, size):
        descriptors[number] = os.open(directory, os.O_RDWR | os.O_TMPFILE, 0o600)
        os.write(descriptors[number], pattern(seed, size))

    def close(number):
        os.close(resolved(number))
        del descriptors[number]

    def map(target, number, writable):
        if isinstance(target, int):
            mappings[number] = Mapping(resolved(target), writable)
        else:
            with opened(target, os.O_RDWR if writable else os.O_RDONLY) as fd:
                mappings[number] = Mapping(fd, writable)

    def store(number, offset, byte):
        if number in mappings:
            mappings[number].store(offset, byte)

    def unmap(number):
        if number in mappings:
            mappings.pop(number).unmap()


def perform(name, *arguments):
    try:
        getattr(Operations, name)(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def identify(target):
    """The files that an operation on this target may be about."""
    found = []
    for function in (os.stat, os.lstat) if isinstance(target, str) else (os.stat,):
        with contextlib.suppress(OSError):
            found.append(identity(function(resolved(target))))
    return found


def mapped_file(number):
    return [mappings[number].file] if number in mappings else []


def describe(target):
    options = {"follow_symlinks": False} if isinstance(target, str) else {}
    status = os.stat(target, **options)
    seen = {"file": identity(status), "mode": stat.filemode(status.st_mode), "links": status.st_nlink}
    seen |= {"size": status.st_size, "mtime": status.st_mtime_ns, "ctime": status.st_ctime_ns}
    names = [name for name in os.listxattr(target, **options) if name.startswith("user.")]
    seen["attributes"] = {name: os.getxattr(target, name, **options).decode() for name in names}
    if stat.S_ISLNK(status.st_mode):
        seen["content"] = os.readlink(target)
    elif stat.S_ISDIR(status.st_mode):
        seen["content"] = sorted(os.listdir(target))
    elif stat.S_ISREG(status.st_mode) and options:
        with opened(target, os.O_RDONLY) as fd:
            seen["content"] = zlib.crc32(os.read(fd, 1 << 20))
            seen["opens the same file"] = identity(os.fstat(fd)) == seen["file"]
    elif stat.S_ISREG(status.st_mode):
        seen["content"] = zlib.crc32(os.pread(target, 1 << 20, 0))
    return seen


def walk(directory):
    for entry in list(os.scandir(directory)):
        yield entry.path, describe(entry.path) | {"d_ino is st_ino": entry.inode() == os.lstat(entry.path).st_ino}
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path)


def look():
    """{place: what shows there}. It returns once a change would get a later time than any that it saw."""
    view = {".": describe("."), **dict(walk("."))}
    view |= {f"descriptor {number}": describe(fd) for number, fd in descriptors.items()}
    for number, mapping in mappings.items():
        pages = [mapping.read(page * PAGE, PAGE) for page in range(MAPPED_PAGES)]
        view[f"mapping {number}"] = {"content": [zlib.crc32(page) if page else None for page in pages]}
    now = time.time_ns()
    while time.clock_gettime_ns(CLOCK_REALTIME_COARSE) <= now:
        time.sleep(0.001)
    return view


def look_and_pin():
    """A file that is kept open keeps its inode number from being used again."""
    view = look()
    for place, seen in view.items():
        if "file" in seen and seen["file"] not in pinned:
            by_name = place.startswith(".")
            pin = os.open(place, os.O_PATH | os.O_NOFOLLOW) if by_name else reopened(int(place.split()[1]))
            pinned[seen["file"]] = pin
    return view


def reopened(number):
    return os.open(f"/proc/self/fd/{descriptors[number]}", os.O_PATH)


if __name__ == "__main__":
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        print(json.dumps(globals()[function](*arguments)), flush=True)
