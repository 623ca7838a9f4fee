# For many epochs over little speech.
speed: 0.15
warp: 0.08
gain_db: 8
freq_masks: 2
freq_width: 20
time_masks: 1.5
time_width: 15
