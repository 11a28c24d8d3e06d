"""Draws random operations for programs/file_agent.py. Most are valid in the view that they are drawn from."""

import itertools

NAMES = "abcdefgh"
LARGEST = 10_000
SET_TIMES_END = 10**18
"""Modification times that are set lie before this, and the clock's lie after it."""

WEIGHTS = {
    "create": 6,
    "write": 8,
    "truncate": 3,
    "link": 7,
    "symlink": 2,
    "mkfifo": 1,
    "mkdir": 4,
    "rename": 7,
    "exchange": 2,
    "unlink": 5,
    "rmdir": 2,
    "chmod": 2,
    "utime": 3,
    "setxattr": 2,
    "removexattr": 1,
    "hold": 6,
    "tmpfile": 1,
    "close": 3,
    "map": 4,
    "store": 4,
    "unmap": 2,
}


class Drawer:
    def __init__(self, chance, without=()):
        self._chance = chance
        self._weights = {name: weight for name, weight in WEIGHTS.items() if name not in without}
        self._numbers = itertools.count()
        self._view = {}

    def draw(self, view):
        """An operation, as its name and arguments, and those arguments that are paths or descriptors."""
        self._view = view
        [name] = self._chance.choices(list(self._weights), list(self._weights.values()))
        targets, rest = self._arguments(name)
        return [name, *targets, *rest], targets

    def _arguments(self, name):
        chance, coin = self._chance, self._chance.random() < 0.5
        data = [chance.randrange(251), chance.randrange(1, LARGEST)]
        attribute = chance.choice(["user.one", "user.two"])
        match name:
            case "create":
                return [self._new() if chance.random() < 0.7 else self._path("-")], data
            case "write":
                return [self._target("-")], [chance.randrange(LARGEST), *data]
            case "truncate":
                return [self._target("-")], [chance.choice([0, 4096, chance.randrange(2 * LARGEST)])]
            case "link":
                return [self._target("-lp"), self._new()], []
            case "symlink":
                return [self._new()], [chance.choice(NAMES)]  # so none leads out
            case "mkfifo" | "mkdir":
                return [self._new()], []
            case "rename":
                return [self._path("d" if coin else "-lp"), self._new()], []
            case "exchange":
                return [self._path("-dlp"), self._path("-dlp")], []
            case "unlink":
                return [self._path("-lp")], []
            case "rmdir":
                return [self._path("d")], []
            case "chmod":
                return [self._target("-dp")], [chance.choice([0, 0o444, 0o600, 0o755, 0o1777])]
            case "utime":
                return [self._target("-dp")], [chance.randrange(SET_TIMES_END)]
            case "setxattr":
                return [self._target("-d")], [attribute, str(next(self._numbers))]
            case "removexattr":
                return [self._target("-d")], [attribute]
            case "hold":
                return [self._path("-" if coin else "-dp")], [next(self._numbers), coin]
            case "tmpfile":
                return [self._path("d")], [next(self._numbers), *data]
            case "close":
                return [], [self._held("descriptor")]
            case "map":
                return [self._target("-")], [next(self._numbers), coin]
            case "store":
                return [], [self._held("mapping"), chance.randrange(LARGEST // 2), chance.randrange(1, 256)]
            case "unmap":
                return [], [self._held("mapping")]

    def _places(self, start, kinds):
        return sorted(
            place for place, seen in self._view.items() if place.startswith(start) and seen["mode"][0] in kinds
        )

    def _path(self, kinds):
        """Half the time, the name of a file that is held or has other names: that is where the faults are."""
        paths = self._places("./", kinds if self._chance.random() < 0.95 else "-dlp")
        files = [seen.get("file") for seen in self._view.values()]
        shared = [path for path in paths if files.count(self._view[path]["file"]) > 1]
        return self._chance.choice((self._chance.random() < 0.5 and shared) or paths or ["./a"])

    def _new(self):
        """It may be taken."""
        directories = [path for path in self._places(".", "d") if path.count("/") < 4]
        return f"{self._chance.choice(directories)}/{self._chance.choice(NAMES)}"

    def _held(self, kind):
        places = sorted(place for place in self._view if place.startswith(kind))
        return int(self._chance.choice(places).split()[1]) if places else -1

    def _target(self, kinds):
        held = self._places("descriptor", kinds)
        return int(self._chance.choice(held).split()[1]) if held and self._chance.random() < 0.4 else self._path(kinds)
