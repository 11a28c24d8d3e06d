"""Judges what programs/file_agent.py sees in a sandbox by what it sees in a plain directory."""

from file_operations import SET_TIMES_END


class Judge:
    """Files are known by their identity outside, where no inode number is used twice."""

    def __init__(self):
        self.named = set()
        """The files that operations have named since the last look, whether or not they changed them."""
        self.untimed = set()
        """Those written through a mapping, which sets their times only if it faults, and those renamed on XFS."""
        self._before = {}
        self._directory_size = None

    def faults(self, outside, inside):
        """Compares two views of one moment. `outside` may have more places, if those are not paths."""
        places = {place for place in outside if place.startswith(".")} | inside.keys()
        names, first_places = {}, {}
        for place in sorted(places):
            if place not in outside or place not in inside:
                yield f"{place}: exists only {'inside' if place in inside else 'outside'}"
                continue
            theirs, ours = outside[place], inside[place]
            found = [*self._of_values(theirs, ours)]
            if "file" in theirs:
                found += self._of_history(theirs, ours)
                first = names.setdefault(ours["file"], place)
                if outside[first]["file"] != theirs["file"]:
                    found.append(f"has the identity of another file, {first}")
                first = first_places.setdefault(theirs["file"], place)
                found += [
                    f"{field} is {ours[field]}, but {inside[first][field]} at {first}, which is the same file"
                    for field in ("file", "mtime", "ctime")
                    if ours[field] != inside[first][field]
                ]
            yield from (f"{place}: {fault}" for fault in found)

    def remember(self, outside, inside):
        self._before = {seen["file"]: (seen, inside[place]) for place, seen in outside.items() if "file" in seen}
        self.named, self.untimed = set(), set()

    def _of_values(self, theirs, ours):
        expected = {field: value for field, value in theirs.items() if field not in ("file", "mtime", "ctime")}
        if theirs.get("mode", "").startswith("d"):
            # By design a directory has one link, as on btrfs, and one size. One that was removed may have none.
            self._directory_size = self._directory_size or ours["size"]
            links = 1 if theirs["links"] else min(ours["links"], 1)
            expected |= {"links": links, "size": self._directory_size}
        for field, value in expected.items():
            if ours.get(field) != value:
                yield f"{field} is {ours.get(field)}, not {value}"

    def _of_history(self, theirs, ours):
        file = theirs["file"]
        their_past, our_past = self._before.get(file, ({}, {}))
        if our_past and ours["file"] != our_past["file"]:
            yield f"its identity went from {our_past['file']} to {ours['file']}"
        if file in self.untimed:
            return
        for field in ("mtime", "ctime"):
            if theirs[field] == their_past.get(field):
                # Overlayfs copies a file up, and so changes it, before it knows whether the call will.
                excused = field == "ctime" and file in self.named and ours[field] > our_past[field]
                if ours[field] != our_past[field] and not excused:
                    yield f"{field} went from {our_past[field]} to {ours[field]}, though nothing touched it"
            elif theirs[field] < SET_TIMES_END:
                if ours[field] != theirs[field]:
                    yield f"{field} is {ours[field]}, though it was set to {theirs[field]}"
            elif ours[field] <= max(our_past.get(field, 0), SET_TIMES_END):
                yield f"{field} did not advance: it was {our_past.get(field)} and is {ours[field]}"
