"""Builds overlayfs with switchable layers, and tests it in a QEMU guest. See docs/kernel.md."""

from pathlib import Path

from guest import CHECKOUT

HERE = Path(__file__).resolve().parent
BUILD = CHECKOUT / "build" / "kernel"
