"""Keeps track of the random generators that were made with no seed, so that a fork can reseed them.

Finding them at the fork would take a walk of the heap. So imports.py compiles this when a library that has generators
is imported, and the library's own classes are made to report to it: subclasses would show in types and in pickles.
"""

import gc
import sys
from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List

    Reseed = Callable[[bytes], None]

# RandomState makes normal variates in pairs. After any of these it may hold the second.
KEEP_A_VARIATE = (
    "__setstate__ beta chisquare dirichlet f gamma lognormal negative_binomial noncentral_chisquare noncentral_f "
    "normal set_state standard_cauchy standard_gamma standard_normal standard_t wald"
)
REMEMBERED_STATES = 4096


def number_of(fork: bytes) -> int:
    """Make 128 bits of a fork's seed, which is random letters and digits."""
    return int(fork, 36) % 2**128


class CountedRef:
    """Stands in for a weak reference, which NumPy's objects do not take."""

    __slots__ = ("target",)

    def __init__(self, target: object) -> None:
        """Hold the target."""
        self.target = target

    def __call__(self) -> object:
        """Give the target, unless only this object and the argument below hold it."""
        return self.target if sys.getrefcount(self.target) > 2 else None


class Living:
    """A set by identity, which drops what nothing else uses whenever it has doubled."""

    def __init__(self) -> None:
        """Start empty."""
        self.references: Dict[int, Callable[[], Any]] = {}
        self.room = 0

    def __contains__(self, item: object) -> bool:
        """Allow for an address that has been used again."""
        reference = self.references.get(id(item))
        return reference is not None and reference() is item

    def mark(self, item: object, member: bool = True) -> None:
        """Add or remove an item."""
        if not member:
            self.references.pop(id(item), None)
        elif item not in self:
            if len(self.references) >= self.room:
                self.room = 2 * len(self.sweep()) + 16
            self.references[id(item)] = ref(item) if type(item).__weakrefoffset__ else CountedRef(item)

    def sweep(self) -> "List[Any]":
        """Give the items that are in use, and forget the others."""
        items = []
        for key, reference in self.references.copy().items():
            item = reference()
            if item is not None:
                items.append(item)
            elif self.references.get(key) is reference:  # another thread may have been quicker
                self.references.pop(key, None)
        return items


class Unseeded(Living):
    """Generators. To give one a state is to seed it, unless the state came from one of these, as a copy's does."""

    def __init__(self, digest: "Callable[[Any], int]") -> None:
        """Take the function that hashes a generator's present state."""
        super().__init__()
        self.digest = digest
        self.shown: Dict[int, None] = {}

    def state_read(self, generator: object) -> None:
        """Note where a state came from."""
        if generator in self:
            self.shown[self.digest(generator)] = None
            if len(self.shown) > 2 * REMEMBERED_STATES:
                self.shown = dict.fromkeys(list(self.shown)[-REMEMBERED_STATES:])

    def state_written(self, generator: object) -> None:
        """Decide by where the state came from."""
        self.mark(generator, bool(self.shown) and self.digest(generator) in self.shown)

    def reseed(self, fork: bytes, restart: "Callable[[Any, int], None]") -> None:
        """Derive each new stream from the old state, so that generators that were equal stay equal."""
        for generator in self.sweep():
            restart(generator, number_of(fork) << 64 | self.digest(generator) % 2**64)


def replace(owner: type, name: str, replacement: object) -> None:
    """Set an attribute of a class, even of one that is written in C."""
    gc.get_referents(vars(owner))[0][name] = replacement
    getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", tuple))()


def like(original: "Any", wrapper: "Any") -> "Any":
    """Do what functools.wraps does. That module may not be loaded, and the workspace may have one of that name."""
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(wrapper, name, getattr(original, name, None))
    wrapper.__wrapped__ = original
    return wrapper


def followed(original: "Any", note: "Callable[..., None]") -> "Any":
    """Make a method that passes its arguments to note, once the original has returned."""

    def method(*arguments: object, **options: object) -> object:
        result = original(*arguments, **options)
        note(*arguments, **options)
        return result

    return like(original, method)


def watch_random(module: "Any") -> "Reseed":
    """Follow random.Random."""
    kind = module.Random
    seed, getstate = kind.seed, kind.getstate
    unseeded = Unseeded(lambda generator: hash(getstate(generator)[1]))
    kind.seed = followed(seed, lambda self, a=None, version=2: unseeded.mark(self, a is None))
    kind.getstate = followed(getstate, unseeded.state_read)
    kind.setstate = followed(kind.setstate, lambda self, state: unseeded.state_written(self))
    return lambda fork: unseeded.reseed(fork, seed)


class Entropy:
    """Follows the numbers that SeedSequence draws from the kernel. What it spawns shares the very same object."""

    def __init__(self, sequence: "Any") -> None:
        """Take the class."""
        self.own, self.shared = Living(), Living()  # drawn since the last fork, and before it
        self.fork = 0
        self.sequence, self.of = sequence, sequence.entropy.__get__
        module: Any = sys.modules[sequence.__module__]
        draw, generate = module.randbits, sequence.generate_state
        module.randbits = lambda bits: self.note(draw(bits))

        def generate_state(given: object, *arguments: object, **options: object) -> object:
            self.renew(given)
            return generate(given, *arguments, **options)

        replace(sequence, "generate_state", like(generate, generate_state))
        # A number that the program reads and passes on is a seed, so it gets another object.
        replace(sequence, "entropy", property(lambda given: self.of(given) + 0 if given in self else self.of(given)))

    def __contains__(self, given: object) -> bool:
        """Tell whether something is a SeedSequence that stems from no seed."""
        return isinstance(given, self.sequence) and (self.of(given) in self.own or self.of(given) in self.shared)

    def note(self, number: int) -> int:
        """Add a number that no other fork has."""
        self.own.mark(number)
        return number

    def renew(self, given: "Any") -> None:
        """Give a sequence from before the fork entropy of this fork's own. They cannot be listed, so it is at use."""
        if self.of(given) in self.shared:
            number = self.note(self.of(given) ^ self.fork)
            self.sequence.__init__(given, number, **{name: v for name, v in given.state.items() if name != "entropy"})

    def reseed(self, fork: bytes) -> None:
        """Note that the other forks have all that was drawn so far."""
        self.shared.references.update(self.own.references)
        self.shared.sweep()
        self.own, self.fork = Living(), number_of(fork)


class Noting:
    """A method that notes each object that it is looked up on, and adds nothing to the call itself."""

    def __init__(self, method: "Any", objects: Living) -> None:
        """Stand for the method."""
        self.bind, self.objects = method.__get__, objects

    def __get__(self, instance: object, owner: "type | None" = None) -> object:
        """Give what the method would."""
        if instance is not None and id(instance) not in self.objects.references:
            self.objects.mark(instance)
        return self.bind(instance, owner)


def watch_numpy(module: "Any") -> "Reseed":
    """Follow the bit generators, which hold the state of Generator and of RandomState."""
    entropy, legacy = Entropy(module.SeedSequence), Living()
    names = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
    states = {kind: vars(kind)["state"] for kind in (getattr(module, name, None) for name in names) if kind}

    def kind_of(generator: object) -> "Any":
        return next(kind for kind in states if isinstance(generator, kind))

    def digest(generator: object) -> int:
        parts = states[kind_of(generator)].__get__(generator)["state"].values()
        return hash(tuple(str(part) if isinstance(part, int) else part.tobytes() for part in parts))

    def made(self: "Any", seed: object = None) -> None:
        if isinstance(self, tuple(states)):
            unseeded.mark(self, seed is None or seed in entropy)

    def has_key(generator: "Any") -> bool:
        return isinstance(generator, module.Philox) and generator._seed_seq is None  # Philox(key=) drops it

    def restart(generator: object, seed: int) -> None:
        kind = kind_of(generator)
        if not has_key(generator):
            states[kind].__set__(generator, dict(kind(seed).state, bit_generator=type(generator).__name__))

    def reseed(fork: bytes) -> None:
        entropy.reseed(fork)
        for user in legacy.sweep():
            if user._bit_generator in unseeded:
                module.RandomState.set_state(user, dict(module.RandomState.get_state(user, legacy=False), has_gauss=0))
        unseeded.reseed(fork, restart)

    unseeded = Unseeded(digest)
    base = module.PCG64.__base__
    replace(base, "__init__", followed(base.__init__, made))
    replace(module.MT19937, "_legacy_seeding", followed(module.MT19937._legacy_seeding, made))
    for kind, state in states.items():
        read = followed(state.__get__, lambda self: None if has_key(self) else unseeded.state_read(self))
        write = followed(state.__set__, lambda self, _: unseeded.state_written(self))
        replace(kind, "state", property(read, write, doc=state.__doc__))
    for name in KEEP_A_VARIATE.split():
        replace(module.RandomState, name, Noting(vars(module.RandomState)[name], legacy))
    return reseed


def watch_torch(module: "Any") -> "Reseed":
    """Follow the default generator. Any other starts from a fixed seed."""
    generator = module.default_generator
    drawn = generator.initial_seed()

    def reseed(fork: bytes) -> None:
        nonlocal drawn
        if generator.initial_seed() == drawn:
            drawn = generator.manual_seed(number_of(fork) % 2**64).initial_seed()

    return reseed
