"""The typed schema, and its composition from recipes and overrides."""
