"""Corpus readers, audio decoding and its cache, the update plan and augmentation."""
