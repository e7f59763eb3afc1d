"""The schema of a run's config, and reading one from YAML and overrides."""
