model: ../../examples/mnist.py:load
kind: image
seeds: ../paper_data.py:digits500
train: ../../../shared/data/mnist/train.npz
criteria:
  bc: {window: [4, 24]}
  sc: {window: [4, 24]}
  tc+: {window: [4, 24]}
  tc-: {window: [4, 24]}
variants:
  targeted: {strategy: testrnn}
  untargeted: {strategy: testrnn, search: {targeted: false}}
