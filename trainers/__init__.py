"""The absl programs: flags in, library calls out. Installed as `tfcore_trainers`."""
