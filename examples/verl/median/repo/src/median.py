"""Prints the median of the numbers that it is given."""

import sys


def median(numbers):
    ordered = list(numbers)
    middle = len(ordered) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2


if __name__ == "__main__":
    print(median(map(float, sys.argv[1:])))
