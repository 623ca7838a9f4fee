"""One reader for each way of storing a corpus. `asrkit.data.corpora` chooses among them."""
