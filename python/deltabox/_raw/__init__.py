"""The binding to libdeltabox.so. It deals in handles and plain values; no C object leaves this package."""
