# Muon for the hidden matrices, AdamW for the rest.
name: muon
