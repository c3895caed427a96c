model: ../paper_models.py:resnet18
kind: image
seeds: ../../../shared/data/photos/labels.csv
size: [224, 224]
variants:
  deepxplore: {peers: [../paper_models.py:resnet50]}
