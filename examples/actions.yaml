model: actions.py:load
kind: video
seeds: ../../shared/data/video/labels.csv
frames: 8
size: [48, 64]
