"""Train end-to-end speech recognisers."""
