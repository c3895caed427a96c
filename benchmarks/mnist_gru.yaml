model: digit_models.py:gru
kind: image
seeds: ../../shared/data/mnist/seeds100.npz
train: ../../shared/data/mnist/train.npz
