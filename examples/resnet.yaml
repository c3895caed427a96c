model: resnet.py:load
preprocess: resnet.py:preprocess
kind: image
seeds: ../../shared/data/photos/labels.csv
