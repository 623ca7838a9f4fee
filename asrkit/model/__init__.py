"""Features, the Conformer, its heads and the model folder."""
