"""The times of tokens and words, and subtitles."""
