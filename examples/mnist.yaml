model: mnist.py:load
kind: image
seeds: ../../shared/data/mnist/seeds100.npz
train: ../../shared/data/mnist/train.npz
ship: {include: ../../shared/models}  # The weights lie outside this folder, and a cluster needs them.
