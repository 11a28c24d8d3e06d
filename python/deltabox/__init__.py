"""Linux sandboxes that checkpoint, roll back and fork files and live processes together."""
