model: spoken_digits.py:load
kind: audio
seeds: spoken_digits.py:seeds
train: spoken_digits.py:train
sample_rate: 8000
