model: ../../examples/mnist.py:load
kind: image
seeds: ../../../shared/data/mnist/seeds100.npz
train: ../../../shared/data/mnist/train.npz
variants:  # All with the paper's mutation budget.
  transitions: {strategy: deepstellar, guide: btcov}
  states: {strategy: deepstellar, guide: bscov}
  unguided: {strategy: random, mutation: {combine: false, blur: 1}}
