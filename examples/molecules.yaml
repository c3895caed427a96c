model: molecules.py:load
preprocess: molecules.py:preprocess
kind: smiles
seeds: molecules.py:seeds
train: molecules.py:train
tolerance: 1.0   # in logD units
