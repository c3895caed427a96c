model: model.py:load
kind: image
seeds: seeds.npz
train: train.npz
grid: {components: 2, partitions: 4}
