"""What every config section is built from: the base class, value types, the facts beside a key, and validation."""
