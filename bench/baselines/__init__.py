"""What DeltaBox is compared with. Each is given its best case."""
