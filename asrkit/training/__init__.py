"""Training: preparing a run, the update step, the loop, and the closing report."""
