# The tumour classifier, with an input kind, a criterion, an oracle and a search that tracefuzz does not have.
model: ../tumours.py:load
seeds: ../tumours.py:seeds
train: ../tumours.py:train
kind: rounding.py:Rounding
mutation: {fewest_digits: 1}
guide: loudest.py:Loudest
oracle: doubt.py:Doubt
tolerance: 0.3
strategy: descent.py:Descent
