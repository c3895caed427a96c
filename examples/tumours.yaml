model: tumours.py:load
kind: tabular
seeds: tumours.py:seeds
train: tumours.py:train
mutation:
  rules:            # by column number, or by name when the seeds are a CSV file
    0: fixed
    1: increase-only
