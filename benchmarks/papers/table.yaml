model: ../paper_models.py:tumours_wide
kind: tabular
seeds: ../../examples/tumours.py:seeds
train: ../../examples/tumours.py:train
mutation: {radius: 1}  # The paper names no bound for tables; this one is the same for all three.
variants:
  deepxplore: {peers: [../paper_models.py:tumours_deep, ../../examples/tumours.py:load]}
