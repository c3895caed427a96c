model: mnist.py:load
kind: image
seeds: ../../shared/data/mnist/seeds100.npz
train: ../../shared/data/mnist/train.npz
