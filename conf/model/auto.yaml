# The size is chosen from the hours of training audio.
{}
