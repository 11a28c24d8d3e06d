"""Compares this tree with another, such as the released one."""
