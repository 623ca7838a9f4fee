speed: 0.1
warp: 0.05
gain_db: 6
freq_masks: 2
freq_width: 15
time_masks: 0.7
time_width: 15
